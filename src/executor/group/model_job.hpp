#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/locks.hpp"
#include "execution/group/group_job.hpp"
#include "executor/compiled_graph.hpp"
#include "headrace/executable.hpp"

namespace headrace::detail {

/// A group's model.
struct Replicas {
  std::vector<Executable> executables;         ///< One for each device.
  std::shared_ptr<const CompiledGraph> graph;  ///< That of any of them.
};

/// One request for a run of a group's model.
class ModelJob final : public GroupJob, public std::enable_shared_from_this<ModelJob> {
 public:
  /// Throws whatever can already be seen to be wrong with the feeds.
  ModelJob(std::shared_ptr<const Replicas> model, const Feeds& feeds, bool split, std::string name);

  const Promise<Results>& promise() const { return promise_; }
  /// The ends of the runs that write its feeds.
  std::vector<Event> writers() const;

  Demand demand() override;
  Part start(std::size_t device, const Stream& stream, std::int64_t first_row,
             std::int64_t rows) override;
  void finish(const Status& status) noexcept override;

 private:
  void check_shapes() const;
  void collect(const Results& results, std::int64_t first_row, std::int64_t rows);

  const std::shared_ptr<const Replicas> model_;
  const bool split_;
  const std::string name_;
  // These three have an entry for each input that the run needs, and each default that it
  // overrides.
  std::vector<const Placeholder*> placeholders_;
  std::vector<ValueInfo> inputs_;
  std::vector<Tensor> feeds_;
  const Promise<Results> promise_;

  Mutex mutex_;                            // Guards `parts_`.
  std::map<std::int64_t, Results> parts_;  // By their first rows.
};

}  // namespace headrace::detail
