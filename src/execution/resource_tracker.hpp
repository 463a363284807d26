#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "execution/transaction.hpp"
#include "headrace/execution_reports.hpp"
#include "headrace/future.hpp"

namespace headrace::detail {

struct Resource {
  std::string id;
  void* handle = nullptr;
  std::string type;
  std::size_t bytes = 0;
  std::function<void(void*)> deleter;
  Clock::time_point last_used;
};

/// The resources that an ExecutionContext tracks. One is released only when the operations that
/// were submitted before it was untracked have ended. Its scheduler's lock guards it.
class ResourceTracker {
 public:
  using Resources = std::map<std::string, Resource>;

  explicit ResourceTracker(TaskScheduler& scheduler) : scheduler_(scheduler) {}

  void track(Resource resource);
  void* use(const std::string& id);
  Future<void> untrack(const std::string& id, bool release);
  /// Warns of a resource that was still tracked at shutdown, and releases it.
  void release_leaked(Resource resource, bool after_operations);

  // These need the lock.
  const Resources& all() const { return by_id_; }
  Resources take_all() { return std::exchange(by_id_, {}); }
  bool is_releasing() const { return releases_running_ != 0; }
  void release_due(Transaction& transaction);
  void report(ExecutionStatistics& statistics) const;

 private:
  struct Release {
    std::uint64_t after_serial = 0;
    Resource resource;
    Promise<void> done = {};
  };

  Resource& find(const std::string& id);
  void run_deleter(const Release& release) const noexcept;

  TaskScheduler& scheduler_;
  Resources by_id_;
  ResourceTotals ever_;
  std::deque<Release> releases_;
  std::size_t releases_running_ = 0;
};

}  // namespace headrace::detail
