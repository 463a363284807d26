#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/spin.hpp"
#include "headrace/execution_reports.hpp"

namespace headrace::detail {

struct Resource {
  std::string id;
  void* handle = nullptr;
  std::string type;
  std::size_t bytes = 0;
  std::function<void(void*)> deleter;
  Clock::time_point last_used;
};

/// The tracked resources. It is not thread-safe.
class ResourceTable {
 public:
  /// It moves from `resource` only if it succeeds.
  void add(Resource& resource) {
    if (by_id_.contains(resource.id)) reject("resource \"{}\" is already tracked", resource.id);
    ++ever_.count;
    ever_.bytes += resource.bytes;
    const std::string id = resource.id;
    by_id_.emplace(id, std::move(resource));
  }

  Resource& find(const std::string& id) {
    const auto entry = by_id_.find(id);
    if (entry == by_id_.end()) fail(ErrorCode::not_found, "resource \"{}\" is not tracked", id);
    return entry->second;
  }

  Resource remove(const std::string& id) {
    Resource resource = std::move(find(id));
    by_id_.erase(resource.id);
    return resource;
  }

  std::map<std::string, Resource> remove_all() { return std::exchange(by_id_, {}); }
  const std::map<std::string, Resource>& all() const { return by_id_; }

  void report(ExecutionStatistics& statistics) const {
    statistics.resources_ever = ever_;
    for (const auto& [id, resource] : by_id_) {
      ResourceTotals& totals = statistics.resources[resource.type];
      ++totals.count;
      totals.bytes += resource.bytes;
    }
  }

 private:
  std::map<std::string, Resource> by_id_;
  ResourceTotals ever_;
};

}  // namespace headrace::detail
