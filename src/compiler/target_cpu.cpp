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

ir::Packed pack_blocks(const ir::Program& program, const ir::Node& user, Packer& packer) {
  const auto data = [&](std::size_t index) {
    return user.operand(index) != absent ? program[user.operands[index]].as<ir::Constant>()->data
                                         : nullptr;
  };
  kernels::PackBlocksProblem problem = blocks_problem(program, user);
  Packer::Data scales = data(ir::BlockProduct::scales);
  if (Packer::Data halves = narrowed_scales(problem.format, *scales)) {
    scales = std::move(halves);
    problem.format.storage = DType::f16;
  }
  return {packer.add(problem, data(1), scales, data(ir::BlockProduct::zero_points)),
          problem.format};
}

class CpuTarget final : public Target {
 public:
  CpuTarget(std::size_t workers, Precision precision)
      : Target({.family = family_of(DeviceKind::cpu),
                .cache_key = "cpu",
                .alignment = 64,  // A cache line.
                .chains_convolutions = true,
                .has_image_kernels = true,
                .exact_matmul = true,
                .rounds_block_inputs = precision == Precision::int8,
                .least_group_outputs = kernels::cpu::vector_lanes()}),
        workers_(workers),
        allows_bf16_(precision == Precision::bf16) {}

  bool has_kernel(const ir::Node& /*node*/) const override { return true; }

  std::optional<DType> packed_type(const ir::Program& program, const ir::Node& /*user*/,
                                   ir::ValueId weights) const override {
    return program[weights].type.dtype;
  }

  ir::Packed pack(const ir::Program& program, const ir::Node& user, ir::ValueId id, bool last_use,
                  Packer& packer) const override {
    if (user.is<ir::BlockProduct>()) return pack_blocks(program, user, packer);
    const ir::Node& weights = program[id];
    const Packer::Data& data = weights.as<ir::Constant>()->data;
    if (convolution_of(user) == nullptr) {
      const Index k = weights.type.sizes[0], n = weights.type.sizes[1];
      kernels::PackMatrixProblem matrix{k, n, n, 1, 0, n, weights.type.dtype};
      matrix.format = kernels::cpu::choose_format(matrix, allows_bf16_ && user.is<ir::Matmul>());
      return {packer.add(matrix, data, last_use), matrix.format};
    }
    kernels::FilterProblem filters = filter_problem(program, user);
    if (user.is<ir::IntegerProduct>()) {
      filters.format = kernels::cpu::choose_format(filters, {});
    } else {
      filters.format = kernels::cpu::choose_format(
          filters, {expected_pixels(user), needs_plain_sums(weights), allows_bf16_, true});
    }
    return {packer.add(kernels::cpu::make_kernel(filters, 1), data,
                       kernels::cpu::packed_bytes(filters), last_use),
            filters.format};
  }

  WeightFormat quick_format(const kernels::FilterProblem& filters) const override {
    return kernels::cpu::choose_format(filters, {.plain_sums = true, .allows_planes = true});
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
  const bool allows_bf16_;
};

}  // namespace

std::shared_ptr<const Target> cpu_target(std::size_t workers, Precision precision) {
  return std::make_shared<CpuTarget>(workers, precision);
}

}  // namespace headrace::compiler
