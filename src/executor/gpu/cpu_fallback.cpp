#include "executor/gpu/cpu_fallback.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "kernels/cpu/kernel_run.hpp"

namespace headrace::detail {
namespace {

// One kernel of the CPU's, over copies of its operands.
class KernelJob final : public TileJob {
 public:
  KernelJob(const compiler::Launch& launch, const kernels::cpu::TiledKernel& kernel,
            std::vector<void*> operands)
      : launch_(launch), workspace_(kernel.workspace_bytes()), operands_(std::move(operands)) {
    if (workspace_.size() != 0) operands_.push_back(workspace_.data());
    run_.start(kernel, operands_.data());
  }

  std::size_t next_phase() override { return run_.next_phase(); }
  void run_tile(std::size_t tile) override {
    try {
      run_.run_tile(tile);
    } catch (const Error& error) {
      launch_.origin->blame(error);
    }
  }

 private:
  const compiler::Launch& launch_;
  const Blob workspace_;
  std::vector<void*> operands_;
  kernels::cpu::KernelRun run_;
};

}  // namespace

// Whole blocks go to the host, the output's too, since a launch may write only part of that.
void run_on_cpu(const LoadedLaunch& launch, driver::Device& device, const GpuMemory& memory,
                const StreamJob::Compute& compute) {
  const compiler::Launch& planned = launch.planned;
  const auto block_of = [&](compiler::Place place) {
    place.offset = place.block_offset;
    return memory.region_of(place);
  };
  // A substitute needs a workspace of another size, so the job brings its own.
  const std::size_t count =
      planned.operands.size() -
      std::ranges::count(planned.operands, kernels::Role::workspace, &compiler::Place::role);
  std::vector<std::unique_ptr<Blob>> copies(count);
  std::vector<void*> operands(count);
  for (std::size_t index = 0; index < count; ++index) {
    const compiler::Place& place = planned.operands[index];
    if (place.kind == compiler::Place::Kind::constant) {
      operands[index] = place.constant;
    } else if (place.kind != compiler::Place::Kind::none) {
      copies[index] = std::make_unique<Blob>(place.block_bytes);
      operands[index] = copies[index]->data() + (place.offset - place.block_offset);
      if (place.block_bytes != 0) device.read(block_of(place), copies[index]->data());
    }
  }
  if (launch.substitute) {
    const kernels::Slot weights = launch.substitute->converted;
    for (const auto& [kernel, bytes] : launch.substitute->conversions) {
      auto converted = std::make_unique<Blob>(bytes);
      std::vector<void*> slots(kernels::PackSlots::workspace);
      slots[kernels::PackSlots::weights] = operands[weights];
      slots[kernels::PackSlots::packed] = converted->data();
      KernelJob job(planned, *kernel, std::move(slots));
      compute(job);
      operands[weights] = converted->data();
      copies[weights] = std::move(converted);
    }
  }
  KernelJob job(planned, launch.cpu_kernel(), std::move(operands));
  compute(job);
  for (std::size_t index = 0; index < count; ++index) {
    const compiler::Place& place = planned.operands[index];
    if (place.role != kernels::Role::read) device.write(block_of(place), copies[index]->data());
  }
}

void report_fallbacks(const LoadedPlan& plan, const driver::Device& device) {
  const auto on_cpu = [](const LoadedLaunch& launch) { return !launch.choice.kernel; };
  const auto first = std::ranges::find_if(plan.launches(), on_cpu);
  if (first == plan.launches().end()) return;
  log_message(
      LogLevel::warning, "{} has no kernel for {} {}; the CPU runs {} of the plan's {} launches",
      device.properties().id, first->planned.origin->describe(),
      first->substitute ? "of which it can run a whole group" : "with these types and sizes",
      std::ranges::count_if(plan.launches(), on_cpu), plan.launches().size());
}

}  // namespace headrace::detail
