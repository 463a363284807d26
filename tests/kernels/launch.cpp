#include "kernels/launch.hpp"

#include "base/simd_targets.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

#include "kernels/cpu/extensions.hpp"
#include "kernels/gpu/loaded_kernel.hpp"
#include "runtime/job.hpp"

namespace headrace::kernels::test {
namespace {

struct Gpu {
  Context context{headrace::test::test_device()};
  std::shared_ptr<gpu::DeviceKernels> kernels =
      std::make_shared<gpu::DeviceKernels>(device_of(context));
  std::unique_ptr<driver::Queue> queue = kernels->device().create_queue({.non_blocking = true});
  gpu::EmitTarget target = gpu::target_of(kernels->device(), Precision::full);

  // While `Candidates` lives: which are wanted, whose turn it is, and how many there are.
  std::optional<std::string> wanted;
  std::size_t turn = 0, found = 0, ran = 0;
};

Gpu& the_gpu() {
  static Gpu* const instance = new Gpu;
  return *instance;
}

// An array in an allocation of its own, between guards. A checker of the device's finds an access
// past the allocation, so under one there is no guard behind it.
class DeviceArray {
 public:
  DeviceArray(const Array& array, bool aligned) : host_(array.as<std::byte>()) {
    static const std::size_t behind = std::getenv("HEADRACE_TEST_CHECKER") != nullptr ? 0 : guard;
    start_ = guard + (aligned ? 0 : reinterpret_cast<std::uintptr_t>(host_.data()) % 16);
    image_.assign(start_ + host_.size() + behind, std::byte{0xFF});
    std::ranges::copy(host_, image_.data() + start_);
    memory_ = the_gpu().kernels->device().allocate(image_.size(), driver::MemoryKind::device);
    memory_->device->write({memory_.get(), 0, image_.size()}, image_.data());
  }

  driver::Region region() const {
    return host_.empty() ? driver::Region() : driver::Region{memory_.get(), start_, host_.size()};
  }

  void read_back() {
    std::vector<std::byte> after(image_.size());
    memory_->device->read({memory_.get(), 0, after.size()}, after.data());
    std::copy_n(after.data() + start_, host_.size(), host_.data());
    std::ranges::copy(host_, image_.data() + start_);
    if (after != image_) throw std::logic_error("a kernel wrote out of bounds");
  }

 private:
  static constexpr std::size_t guard = 256;

  std::span<std::byte> host_;
  std::size_t start_ = 0;
  std::vector<std::byte> image_;
  std::shared_ptr<driver::Memory> memory_;
};

void for_each_gpu_target(const std::function<void(const char*)>& body) {
  Gpu& gpu = the_gpu();
  const gpu::EmitTarget own = gpu.target;
  if (gpu.wanted) {
    gpu.target.compute_units = 8;  // Enough to split a small product.
    gpu.target.processor = gpu.wanted == "vector";
    for (gpu.turn = 0, gpu.found = 1; gpu.turn < gpu.found; ++gpu.turn) body("candidate");
  } else {
    gpu.target.compute_units = 1;
    body("narrow");
    gpu.target.compute_units = 128;
    body("wide");
  }
  gpu.target = own;
}

// The portable kernel stands in for a candidate that a library has nothing for.
gpu::LoadedKernel load_in_turn(const gpu::EmittedKernel& kernel) {
  Gpu& gpu = the_gpu();
  std::vector<const gpu::Candidate*> wanted;
  for (const gpu::Candidate& candidate : kernel.tuning.candidates) {
    if (gpu.wanted && candidate.name.find(*gpu.wanted) != std::string::npos)
      wanted.push_back(&candidate);
  }
  gpu.found = wanted.size();
  try {
    if (auto loaded = wanted.empty()
                          ? std::nullopt
                          : gpu::LoadedKernel::load(*wanted.at(gpu.turn), *gpu.kernels)) {
      ++gpu.ran;
      return std::move(*loaded);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
  }
  return gpu::LoadedKernel::load(kernel, *gpu.kernels).value();
}

}  // namespace

Candidates::Candidates(std::string_view part) {
  if (on_cpu()) return;
  the_gpu().wanted = part;
  the_gpu().ran = 0;
}

Candidates::~Candidates() {
  if (on_cpu()) return;
  Gpu& gpu = the_gpu();
  EXPECT_TRUE(gpu.ran > 0 || (!gpu.target.tensor_cores && gpu.wanted == "library"));
  gpu.wanted.reset();
}

AskedPrecision::AskedPrecision(Precision precision) { the_gpu().target.precision = precision; }

AskedPrecision::~AskedPrecision() { the_gpu().target.precision = Precision::full; }

bool interpreted() {
  return !on_cpu() && the_gpu().context.properties().name.starts_with("Oclgrind");
}

bool falls_to_the_cpu(const Operands& operands) {
  return !has_doubles() && std::ranges::any_of(operands, [](const Array* operand) {
    return operand != nullptr && operand->dtype() == DType::f64;
  });
}

std::optional<gpu::EmitTarget> gpu_target() {
  return on_cpu() ? std::nullopt : std::optional(the_gpu().target);
}

void for_each_target(const std::function<void(const char*)>& body) {
  if (!on_cpu()) return for_each_gpu_target(body);
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    body(hwy::TargetName(target));
  }
}

void for_each_instruction_set(const std::function<void()>& body) {
  struct Restore {
    ~Restore() { cpu::allow_extensions(true); }
  } restore;
  for (const bool extended : {true, false}) {
    cpu::allow_extensions(extended);
    for_each_target([&](const char* target) {
      SCOPED_TRACE(testing::Message()
                   << target << (extended ? " with" : " without") << " extensions");
      body();
    });
  }
}

void launch(const cpu::TiledKernel& kernel, const Operands& operands, Index first_offset) {
  static std::mt19937 shuffler(2);
  const Array workspace(DType::u8, static_cast<Index>(kernel.workspace_bytes()), 64);
  std::vector<const Array*> arrays(operands);
  if (kernel.workspace_bytes() > 0) arrays.push_back(&workspace);
  std::vector<void*> pointers(arrays.size());
  std::ranges::transform(arrays, pointers.begin(),
                         [](const Array* array) { return array ? array->data() : nullptr; });
  pointers[0] = static_cast<std::byte*>(pointers[0]) + first_offset;

  for (std::size_t phase = 0; phase < kernel.phase_count(); ++phase) {
    if (kernel.tile_count(phase) == 0) throw std::logic_error("a phase has no tiles");
  }
  cpu::KernelRun run(kernel, pointers.data());
  tiles_launched = 0;
  while (const std::size_t count = run.next_phase()) {
    std::vector<std::size_t> tiles(count);
    std::iota(tiles.begin(), tiles.end(), 0);
    std::ranges::shuffle(tiles, shuffler);
    for (const std::size_t tile : tiles) run.run_tile(tile);
    tiles_launched += count;
  }
  for (const Array* array : arrays) {
    if (array && !array->guards_intact()) throw std::logic_error("a kernel wrote out of bounds");
  }
}

std::string launch(const gpu::EmittedKernel* kernel, const Operands& operands, Index first_offset) {
  if (kernel == nullptr) throw std::logic_error("the device has no kernel for the problem");
  Gpu& gpu = the_gpu();
  const gpu::LoadedKernel loaded = load_in_turn(*kernel);

  std::vector<DeviceArray> arrays;
  std::vector<driver::Region> regions;
  for (const Array* operand : operands) {
    regions.push_back(operand ? arrays.emplace_back(*operand, gpu.wanted.has_value()).region()
                              : driver::Region());
  }
  regions[0].offset += first_offset;
  const Array workspace(DType::u8, static_cast<Index>(kernel->workspace_bytes));
  const Array record(DType::i64, Values(sizeof(gpu::Failure) / 8));
  const driver::Region workspace_region = arrays.emplace_back(workspace, true).region();
  loaded.issue(*gpu.queue, {regions, workspace_region, arrays.emplace_back(record, true).region()});
  gpu.queue->synchronize();
  for (DeviceArray& array : arrays) array.read_back();

  gpu::Failure failure;
  std::memcpy(static_cast<void*>(&failure), record.data(), sizeof failure);
  if (failure.launch != 0) gpu::throw_failure(failure);
  return std::string(loaded.name());
}

}  // namespace headrace::kernels::test
