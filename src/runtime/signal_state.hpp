#pragma once

#include <cstdint>

#include <memory>
#include <string>
#include <vector>

#include "base/timeline.hpp"
#include "driver/foreign_counter.hpp"
#include "headrace/error.hpp"
#include "runtime/diagnosis/races.hpp"
#include "trace/span.hpp"

namespace headrace::detail {

class StreamOperation;

class SignalState : public std::enable_shared_from_this<SignalState> {
 public:
  explicit SignalState(std::string name, std::shared_ptr<driver::ForeignCounter> foreign = nullptr);

  const std::string& name() const { return name_; }
  Timeline& timeline() { return timeline_; }
  /// The application's counter that it mirrors, or null.
  const driver::ForeignCounter* foreign() const { return foreign_.get(); }
  /// Rises to the foreign counter's value, if it has one.
  void catch_up() noexcept;

  /// A failure goes to those who wait for the values that this call passes.
  void raise(std::uint64_t value, const Status& status, races::History history,
             trace::Point raiser = {}) noexcept;
  /// Raises it on behalf of a stream's operation, with that operation's status.
  void raise(std::uint64_t value, StreamState& stream, const StreamOperation& operation) noexcept;

  /// The operation that last raised it; none if that was the host.
  trace::Point last_raiser();

  /// For `StreamOperation::await`. It throws the failure that the value carries.
  bool await(std::uint64_t value, StreamState& stream, const StreamOperation& operation);
  /// For a host thread that has seen the value reached: the failure that it carries, or ok.
  Status observe(std::uint64_t value);

  /// One rise, over the values in (from, to]. Only those with something to tell are kept.
  struct Rise {
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    Status status;
    races::History history;
  };
  Rise rise_to(std::uint64_t value);

 private:
  const std::string name_;
  const std::shared_ptr<driver::ForeignCounter> foreign_;
  Timeline timeline_;

  SpinLock lock_;  // Guards the members below, and keeps two raises from overlapping.
  std::vector<Rise> rises_;
  trace::Point last_raiser_;
};

}  // namespace headrace::detail
