#include "execution/resource_tracker.hpp"

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "execution/task_scheduler.hpp"

namespace headrace::detail {

void ResourceTracker::track(Resource resource) {
  if (resource.id.empty()) reject("track_resource: a resource needs an id");
  resource.last_used = scheduler_.services.now();
  const std::unique_lock lock = scheduler_.lock();
  // Operations that a shutdown is draining may still track what they make.
  if (scheduler_.lifecycle.finishing()) scheduler_.lifecycle.check_open(resource.id);
  if (by_id_.contains(resource.id)) reject("resource \"{}\" is already tracked", resource.id);
  ++ever_.count;
  ever_.bytes += resource.bytes;
  const std::string id = resource.id;
  by_id_.emplace(id, std::move(resource));
}

Resource& ResourceTracker::find(const std::string& id) {
  const auto entry = by_id_.find(id);
  if (entry == by_id_.end()) fail(ErrorCode::not_found, "resource \"{}\" is not tracked", id);
  return entry->second;
}

void* ResourceTracker::use(const std::string& id) {
  const Clock::time_point time = scheduler_.services.now();
  const std::unique_lock lock = scheduler_.lock();
  Resource& resource = find(id);
  resource.last_used = time;
  return resource.handle;
}

Future<void> ResourceTracker::untrack(const std::string& id, bool release) {
  Release entry;
  Future<void> done = entry.done.future();
  Transaction transaction(scheduler_);
  entry.resource = std::move(find(id));
  by_id_.erase(entry.resource.id);
  entry.after_serial = scheduler_.counters().totals.submitted;
  if (release) {
    releases_.push_back(std::move(entry));
  } else {
    entry.done.set_value();
  }
  return done;
}

void ResourceTracker::run_deleter(const Release& release) const noexcept {
  const Resource& resource = release.resource;
  try {
    if (resource.deleter) resource.deleter(resource.handle);
    release.done.set_value();
  } catch (...) {
    const Status failure(std::current_exception());
    scheduler_.services.log(LogLevel::error, fmt::format("the deleter of resource \"{}\" threw: {}",
                                                         resource.id, failure.message()));
    release.done.set_exception(failure.exception());
  }
}

void ResourceTracker::release_due(Transaction& transaction) {
  const TaskList& active = scheduler_.active();
  while (!releases_.empty() &&
         (active.empty() || active.front()->serial > releases_.front().after_serial)) {
    ++releases_running_;
    std::function<void()> call = [this, alive = scheduler_.shared_from_this(),
                                  due = std::move(releases_.front())] {
      run_deleter(due);
      Transaction later(*alive);
      --releases_running_;
    };
    // A slow deleter must not hold up the thread that is to run the next operation.
    if (transaction.caller_serves_next)
      call = [call] { post_to_host(continuation_priority, call); };
    transaction.afterwards(std::move(call));
    releases_.pop_front();
  }
}

void ResourceTracker::release_leaked(Resource resource, bool after_operations) {
  scheduler_.services.log(
      LogLevel::warning,
      fmt::format("resource \"{}\" ({}, {} bytes) leaked: it was still tracked at shutdown",
                  resource.id, resource.type, resource.bytes));
  if (!after_operations) return run_deleter({.resource = std::move(resource)});
  const Transaction transaction(scheduler_);
  releases_.push_back({scheduler_.counters().totals.submitted, std::move(resource)});
}

void ResourceTracker::report(ExecutionStatistics& statistics) const {
  statistics.resources_ever = ever_;
  for (const auto& [id, resource] : by_id_) {
    ResourceTotals& totals = statistics.resources[resource.type];
    ++totals.count;
    totals.bytes += resource.bytes;
  }
}

}  // namespace headrace::detail
