// The CPU has a kernel for every problem, and packs all constant weights.

#include <algorithm>

#include "base/floats.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/packing.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {
namespace {

// Whether some place of the window is 0 in every filter, as in a causal convolution.
bool is_masked(const ir::Node& filters) {
  const Weights taps(filters);
  const Index places = ir::product(std::span(filters.type.sizes).subspan(2));
  for (Index place = 0; place < places; ++place) {
    Index tap = place;
    while (tap < taps.count() && taps.at(tap) == 0) tap += places;
    if (tap >= taps.count()) return true;
  }
  return false;
}

bool has_negative_tap(const ir::Node& filters) {
  const Weights taps(filters);
  for (Index tap = 0; tap < taps.count(); ++tap) {
    if (taps.at(tap) < 0) return true;
  }
  return false;
}

// Filters that count, average, differentiate or mask are written by hand, and what follows them
// relies on exact numbers or on a sign. Learnt filters show within a few taps that they are not.
bool needs_plain_sums(const ir::Node& filters) {
  return has_filter_of_multiples(filters, 1.0F / 256) || is_masked(filters) ||
         !has_negative_tap(filters);
}

// A batch of unknown size is taken to be one image, where latency matters most.
Index expected_pixels(const ir::Node& convolution) {
  Indices pixels = convolution.type.sizes;
  pixels[0] = std::max<Index>(pixels[0], 1);
  pixels[1] = 1;
  return std::max<Index>(ir::product(pixels), 0);
}

// The CPU's packing kernels read only f32.
Packer::Data widened_copy(const ir::Node& weights) {
  const Weights halves(weights);
  auto copy = std::make_shared<const Blob>(halves.count() * sizeof(float));
  auto* const floats = reinterpret_cast<float*>(copy->data());
  for (Index place = 0; place < halves.count(); ++place) floats[place] = halves.at(place);
  return copy;
}

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(std::size_t workers)
      : Target({.family = family_of(DeviceKind::cpu),
                .cache_key = "cpu",
                .alignment = 64,  // A cache line.
                .chains_convolutions = true,
                .exact_matmul = true}),
        workers_(workers) {}

  bool has_kernel(const ir::Node& /*node*/) const override { return true; }

  std::optional<DType> packed_type(const ir::Program& program, const ir::Node& /*user*/,
                                   ir::ValueId weights) const override {
    return program[weights].type.dtype;
  }

  ir::Packed pack(const ir::Program& program, const ir::Node& user, ir::ValueId id, bool last_use,
                  Packer& packer) const override {
    const ir::Node& weights = program[id];
    const Packer::Data wide = is_half(weights.type.dtype) ? widened_copy(weights) : nullptr;
    const DType dtype = wide ? DType::f32 : weights.type.dtype;
    const Packer::Data& data = wide ? wide : weights.as<ir::Constant>()->data;
    const auto add = [&](const auto& problem) {
      return packer.add(kernels::cpu::make_kernel(problem, 1), data,
                        kernels::cpu::packed_bytes(problem), last_use);
    };
    if (user.is<ir::Convolution>()) {
      kernels::FilterProblem filters = filter_problem(program, user);
      filters.dtype = dtype;
      filters.format =
          kernels::cpu::choose_format(filters, {expected_pixels(user), needs_plain_sums(weights)});
      return {add(filters), filters.format};
    }
    const Index k = weights.type.sizes[0], n = weights.type.sizes[1];
    const WeightFormat format{dtype, WeightFormat::Layout::panels};
    if (user.is<ir::ByteMatmul>())
      return {add(kernels::PackBytesProblem{format.storage, k, n}), format};
    return {packer.add({k, n, n, 1}, data, last_use), format};
  }

  WeightFormat quick_format(const kernels::FilterProblem& filters) const override {
    return kernels::cpu::choose_format(filters, {.plain_sums = true});
  }

  std::size_t packed_bytes(const kernels::FilterProblem& filters) const override {
    return kernels::cpu::packed_bytes(filters);
  }

  bool gains_from_chaining(const kernels::ConvolutionChainProblem& chain) const override {
    return kernels::cpu::gains_from_chaining(chain, workers_);
  }

  bool works_in_place(const LaunchKernel& kernel) const override {
    return kernel.cpu().works_in_place();
  }

  LaunchKernel make_kernel(kernels::Problem&& problem) const override {
    return LaunchKernel(std::visit(
        [this](const auto& each) { return kernels::cpu::make_kernel(each, workers_); }, problem));
  }

 private:
  const std::size_t workers_;
};

}  // namespace

std::shared_ptr<const Target> cpu_target(std::size_t workers) {
  return std::make_shared<CpuTarget>(workers);
}

}  // namespace headrace::compiler
