#include "kernels/gpu/loaded_kernel.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace headrace::kernels::gpu {
namespace {

using detail::BoundArgument;

// A kernel needs some buffer in the place of one that it will not read.
driver::Region region_of(const LaunchMemory& memory, const Operand& operand) {
  const driver::Region& whole = operand.position == Operand::workspace ? memory.workspace
                                : operand.position == Operand::failure
                                    ? memory.failure
                                    : memory.operands[operand.position];
  if (whole.memory == nullptr) return memory.operands.back();
  return {whole.memory, whole.offset + operand.offset, whole.size - operand.offset};
}

BoundArgument scalar(std::uint64_t bits, std::uint8_t size) {
  BoundArgument bound{.scalar_size = size};
  std::memcpy(bound.scalar.data(), &bits, sizeof bits);
  return bound;
}

}  // namespace

LoadedKernel::LoadedKernel(const Kernel& kernel, DeviceKernels& device, bool aligned)
    : kernel_(&kernel), dialect_(device.dialect()) {
  if (kernel.library && aligned) product_ = device.product(kernel.library->shape);
  if (!product_) {
    for (const Step& step : kernel.steps) steps_.push_back({&step});
    return;
  }
  if (kernel.library->before) steps_.push_back({&*kernel.library->before});
  if (kernel.library->after) steps_.push_back({&*kernel.library->after});
}

std::vector<std::string_view> LoadedKernel::launch_names() const {
  std::vector<std::string_view> names(steps_.size(), name());
  if (!product_) return names;
  for (std::size_t index = 0; index < steps_.size(); ++index)
    names[index] = steps_[index].step->source->name;
  names.insert(names.begin() + (kernel_->library->before ? 1 : 0), name());
  return names;
}

void LoadedKernel::list_sources(std::vector<const Source*>& sources, bool siblings) const {
  for (const LinkedStep& linked : steps_) sources.push_back(linked.step->source);
  if (siblings && !product_) {
    sources.insert(sources.end(), kernel_->siblings.begin(), kernel_->siblings.end());
  }
}

bool LoadedKernel::link(DeviceKernels& device) {
  const auto fits = [&](LinkedStep& linked) {
    linked.function = &device.function(*linked.step->source);
    return linked.function->max_threads() >= driver::graph_group_size;
  };
  if (std::ranges::all_of(steps_, fits)) return true;
  product_.reset();
  return std::ranges::any_of(kernel_->lighter, [&](const Step& step) {
    steps_ = {{&step}};
    return fits(steps_.front());
  });
}

void LoadedKernel::issue(driver::Launcher& queue, const LaunchMemory& memory) const {
  if (!product_) {
    for (const LinkedStep& linked : steps_) issue(queue, memory, linked);
    return;
  }
  const LibraryPath& path = *kernel_->library;
  if (path.before) issue(queue, memory, steps_.front());
  queue.multiply(*product_, {region_of(memory, path.a), region_of(memory, path.b),
                             region_of(memory, path.bias), region_of(memory, path.addend),
                             region_of(memory, path.result), region_of(memory, path.workspace)});
  if (path.after) issue(queue, memory, steps_.back());
}

void LoadedKernel::issue(driver::Launcher& queue, const LaunchMemory& memory,
                         const LinkedStep& linked) const {
  thread_local std::vector<BoundArgument> bound;
  bound.clear();
  for (const Argument& argument : linked.step->arguments) {
    if (argument.kind == Argument::Kind::scalar) {
      bound.push_back(scalar(argument.bits, argument.size));
    } else if (argument.kind == Argument::Kind::presence) {
      bound.push_back(
          scalar(memory.operands[argument.operand.position].memory != nullptr ? 1 : 0, 4));
    } else if (argument.kind == Argument::Kind::launch_number) {
      bound.push_back(scalar(memory.launch_number, 4));
    } else {
      const driver::Region region = region_of(memory, argument.operand);
      const Access access = argument.kind == Argument::Kind::input ? Access::in : Access::in_out;
      if (dialect_ == Dialect::cuda) {
        bound.push_back({region, access});
      } else {
        bound.push_back({{region.memory, 0, region.memory->size}, access});
        bound.push_back(scalar(region.offset, 8));
      }
    }
  }
  queue.launch(*linked.function, {.grid = {linked.step->groups}, .block = {group_size}}, bound);
}

void throw_failure(const Failure& failure) {
  reject("index {} is out of range for an axis of length {}", failure.index, failure.length);
}

}  // namespace headrace::kernels::gpu
