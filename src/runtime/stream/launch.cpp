// Launching the application's kernels.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "driver/cpu/cpu_jobs.hpp"
#include "headrace/kernel.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/kernel_state.hpp"
#include "runtime/stream/direct_launch.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {

namespace {

double volume(const Dim3& extent) { return 1.0 * extent.x * extent.y * extent.z; }

class Launch final : public StreamOperation {
 public:
  /// `build` is null on the CPU, which has nothing to compile.
  Launch(std::shared_ptr<KernelState> kernel, KernelState::Build* build, const LaunchShape& shape)
      : StreamOperation({.holds = build != nullptr && !build->done.reached(1)}),
        kernel_(std::move(kernel)),
        build_(build),
        shape_(shape) {}

  void bind(std::span<const KernelArgument> arguments, const driver::Device& device) {
    arguments_.resize(arguments.size());
    uses.reserve(arguments.size());
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const KernelArgument& argument = arguments[index];
      BoundArgument& bound = arguments_[index];
      bind_argument(argument, bound);
      if (bound.scalar_size != 0) continue;
      const Use& use = uses.emplace_back(Handles::buffer(argument), bound.access, kernel_->name);
      use.require_addressable(device, kernel_->name);
      if (bound.region.memory->opaque && use.size > 0) check_alignment(use, index, device);
    }
  }

  bool await(StreamState& stream) override {
    if (build_ == nullptr) return true;
    if (!build_->done.reached(1) && !stream.await_timeline({kernel_, &build_->done}, 1)) {
      return false;
    }
    build_->status.throw_if_failed();
    return true;
  }

  Stage start(StreamState& stream) override {
    const Dim3& grid = shape_.grid;
    const std::uint64_t blocks = std::uint64_t{grid.x} * grid.y * grid.z;
    if (blocks == 0) return Stage::issued;
    stream.context().count_launch();
    if (stream.queue() != nullptr) {
      stream.queue()->launch(*build_->function, shape_, arguments_);
      return Stage::issued;
    }
    return stream.run_tiles(
        *this, driver::make_loop_job(blocks, [this](std::uint64_t block) { run_block(block); }));
  }

  std::string describe() const override { return fmt::format("kernel \"{}\"", kernel_->name); }
  trace::Kind kind() const override { return trace::Kind::kernel; }
  trace::Work outline() const override {
    const auto count = [](const Dim3& extent) {
      return static_cast<std::uint32_t>(std::min<double>(volume(extent), UINT32_MAX));
    };
    trace::Work work{kernel_->label, shape_.flops, 0, count(shape_.grid), count(shape_.block)};
    for (const BoundArgument& argument : arguments_) {
      work.bytes += argument.region.size * (argument.access == Access::in_out ? 2 : 1);
    }
    return work;
  }
  void list_links(Links& links) const override {
    links.awaits_compiler = build_ != nullptr && !build_->done.reached(1);
  }

 private:
  void check_alignment(const Use& use, std::size_t index, const driver::Device& device) const {
    const std::size_t past = use.misalignment(device.argument_alignment());
    if (past == 0) return;
    reject(
        "kernel \"{}\": on {} a buffer must start on a multiple of {} bytes, but argument {} "
        "starts {} past one; pass the buffer that it is a slice of, and the offset as a scalar",
        kernel_->name, device.properties().id, device.argument_alignment(), index, past);
  }

  void run_block(std::uint64_t position) const {
    const Dim3& grid = shape_.grid;
    const std::uint64_t row = position / grid.x;
    KernelBlock block;
    block.index = {static_cast<std::uint32_t>(position % grid.x),
                   static_cast<std::uint32_t>(row % grid.y),
                   static_cast<std::uint32_t>(row / grid.y)};
    block.grid = grid;
    block.size = shape_.block;
    Handles::bind(block, kernel_->name, arguments_.data(), arguments_.size());
    kernel_->source.cpu(block);
  }

  const std::shared_ptr<KernelState> kernel_;
  KernelState::Build* const build_;
  const LaunchShape shape_;
  std::vector<BoundArgument, CachedAllocator<BoundArgument>> arguments_;
};

// Whether `Launch::bind` has nothing to refuse.
bool are_plain(std::span<const KernelArgument> arguments, const driver::Device& device) {
  const auto is_plain = [&](const KernelArgument& argument) {
    const Buffer& buffer = Handles::buffer(argument);
    const Allocation* const allocation = Handles::allocation(buffer);
    if (allocation == nullptr) return !Handles::scalar(argument).empty();
    const driver::Region region = allocation->region(Handles::offset(buffer), 0);
    return region.memory->device.get() == &device &&
           (!region.memory->opaque || region.offset % device.argument_alignment() == 0);
  };
  return arguments.size() <= DirectLaunch::most_arguments &&
         std::ranges::all_of(arguments, is_plain);
}

void check_extent(const std::string& kernel, const char* what, const Dim3& extent,
                  const std::optional<std::array<std::uint32_t, 3>>& limit) {
  if (!limit || (extent.x <= (*limit)[0] && extent.y <= (*limit)[1] && extent.z <= (*limit)[2])) {
    return;
  }
  reject("kernel \"{}\": a {} of {}x{}x{} is over the device's limit of {}x{}x{}", kernel, what,
         extent.x, extent.y, extent.z, (*limit)[0], (*limit)[1], (*limit)[2]);
}

void check_shape(const std::string& kernel, const LaunchShape& shape,
                 const DeviceProperties& device) {
  check_extent(kernel, "grid", shape.grid, device.max_grid_size);
  check_extent(kernel, "block", shape.block, device.max_block_size);
  if (!std::isfinite(shape.flops) || shape.flops < 0) {
    reject("kernel \"{}\": flops must be finite and not negative, got {}", kernel, shape.flops);
  }
  if (volume(shape.grid) > 0x1p63) reject("kernel \"{}\": the grid has over 2^63 blocks", kernel);
  const std::uint32_t most =
      device.max_threads_per_block.value_or(std::numeric_limits<std::uint32_t>::max());
  if (volume(shape.block) < 1 || volume(shape.block) > most) {
    reject("kernel \"{}\": a block must have 1 to {} threads, got {}x{}x{}", kernel, most,
           shape.block.x, shape.block.y, shape.block.z);
  }
}

}  // namespace
}  // namespace detail

void Stream::launch(const Kernel& kernel, const LaunchShape& shape,
                    std::span<const KernelArgument> arguments) const {
  const std::shared_ptr<detail::KernelState>& code = detail::Handles::state(kernel);
  driver::Device& device = state_->device();
  code->require_code(device);
  detail::check_shape(code->name, shape, state_->context().properties());
  auto* const build = state_->queue() != nullptr ? &code->build_for(device) : nullptr;
  if (build != nullptr && build->done.reached(1) && build->function &&
      detail::volume(shape.grid) != 0 && detail::are_plain(arguments, device) &&
      state_->launch_directly({code, *build->function, shape, arguments})) {
    return;
  }
  auto launch = std::make_unique<detail::Launch>(code, build, shape);
  launch->bind(arguments, device);
  state_->submit(std::move(launch));
}

}  // namespace headrace
