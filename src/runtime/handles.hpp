#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "headrace/buffer.hpp"
#include "headrace/context.hpp"
#include "headrace/event.hpp"
#include "headrace/kernel.hpp"
#include "headrace/signal.hpp"
#include "headrace/stream.hpp"

namespace headrace::detail {

struct Handles {
  template <class Handle>
  static const auto& state(const Handle& handle) {
    return handle.state_;
  }

  static Context context(std::shared_ptr<ContextState> state) { return Context(std::move(state)); }
  static Stream stream(std::shared_ptr<StreamState> state) { return Stream(std::move(state)); }
  static Event event(std::shared_ptr<EventState> state) {
    Event event;
    event.state_ = std::move(state);
    return event;
  }

  /// Takes over the new allocation's one handle.
  static Buffer buffer(Allocation* allocation, std::size_t size) {
    Buffer buffer;
    buffer.allocation_ = allocation;
    buffer.size_ = size;
    return buffer;
  }
  static Allocation* allocation(const Buffer& buffer) { return buffer.allocation_; }
  static std::size_t offset(const Buffer& buffer) { return buffer.offset_; }

  static const Buffer& buffer(const KernelArgument& argument) { return argument.buffer_; }
  static Access access(const KernelArgument& argument) { return argument.access_; }
  /// Empty for a buffer.
  static std::span<const std::byte> scalar(const KernelArgument& argument) {
    return std::span(argument.scalar_).first(argument.scalar_size_);
  }
  static void bind(KernelBlock& block, const std::string& name, const BoundArgument* arguments,
                   std::size_t count) {
    block.name_ = &name;
    block.arguments_ = arguments;
    block.argument_count_ = count;
  }
};

}  // namespace headrace::detail
