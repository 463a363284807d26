#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "headrace/monitor.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

/// What the copies of an `OperationHandle` share.
class UserSpan {
 public:
  UserSpan(std::string name, const Context& context, const SpanOptions& options);
  UserSpan(const UserSpan&) = delete;
  UserSpan& operator=(const UserSpan&) = delete;
  ~UserSpan() { end(); }

  void end() noexcept;

 private:
  struct Timing;
  class Edge;

  const std::optional<Stream> stream_;
  std::shared_ptr<Timing> timing_;  // The first `end` takes it.
  std::atomic<bool> ended_ = false;
};

}  // namespace headrace::detail
