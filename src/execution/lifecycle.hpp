#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "execution/transaction.hpp"
#include "headrace/future.hpp"

namespace headrace::detail {

/// Whether an ExecutionContext is running, paused or shutting down. Its scheduler's lock guards it.
class Lifecycle {
 public:
  explicit Lifecycle(TaskScheduler& scheduler);

  Future<void> pause(const std::stop_token& stop_token);
  void resume();
  Future<void> shutdown();

  // These need the lock.
  bool paused() const { return paused_; }
  /// Whether a shutdown has stopped waiting for operations.
  bool finishing() const { return finishing_; }
  /// Throws once a shutdown has begun.
  void check_open(const std::string& what) const;
  /// Completes a pause or a shutdown that has nothing more to wait for.
  void advance(Transaction& transaction);

 private:
  void finish_shutdown();

  TaskScheduler& scheduler_;
  bool paused_ = false;
  std::vector<Promise<void>> pauses_;
  bool closing_ = false;
  bool finishing_ = false;
  const Promise<void> closed_;
};

}  // namespace headrace::detail
