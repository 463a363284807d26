#include "headrace/kernel.hpp"

#include <utility>

#include "base/fail.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/kernel_state.hpp"

namespace headrace {

Kernel::Kernel(std::string name, KernelSource source) {
  if (name.empty()) reject("a kernel needs a name");
  state_ = std::make_shared<detail::KernelState>(std::move(name), std::move(source));
}

const std::string& Kernel::name() const { return state_->name; }

Future<void> Kernel::build(const Context& context) const {
  driver::Device& device = *detail::Handles::state(context)->device();
  state_->require_code(device);
  detail::KernelState::Build& build = state_->build_for(device);
  const Promise<void> promise;
  const std::function<void()> complete = [promise, &build] {
    build.status.ok() ? promise.set_value() : promise.set_exception(build.status.exception());
  };
  if (!build.done.subscribe(1, complete)) complete();
  return promise.future();
}

std::span<std::byte> KernelBlock::buffer_bytes(std::size_t position, std::size_t alignment,
                                               bool write) const {
  if (position >= argument_count_ || arguments_[position].scalar_size != 0) {
    reject("kernel \"{}\" wants a buffer as argument {}, but its {} arguments have none there",
           *name_, position, argument_count_);
  }
  const detail::BoundArgument& argument = arguments_[position];
  if (write && argument.access == Access::in) {
    reject("kernel \"{}\": argument {} is marked `in`, so its elements must be const", *name_,
           position);
  }
  std::byte* const data = argument.region.host();
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    reject("kernel \"{}\": argument {} is not aligned to {} bytes", *name_, position, alignment);
  }
  return {data, argument.region.size};
}

const std::byte* KernelBlock::scalar_bytes(std::size_t position, std::size_t size) const {
  if (position >= argument_count_ || arguments_[position].scalar_size != size) {
    reject(
        "kernel \"{}\" wants a scalar of {} bytes as argument {}, but its {} arguments have none "
        "there",
        *name_, size, position, argument_count_);
  }
  return arguments_[position].scalar.data();
}

}  // namespace headrace
