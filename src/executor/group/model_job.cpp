#include "executor/group/model_job.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "executor/feeds.hpp"
#include "executor/group/batch.hpp"
#include "executor/overrides.hpp"
#include "runtime/access.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace::detail {
namespace {

// Another device that tried to fetch it could be brought down too.
void refuse_if_lost(const ValueInfo& input, const Tensor& feed) {
  const driver::Region region = region_of(feed.buffer());
  if (region.size == 0 || region.host() != nullptr || !region.memory->device->lost()) return;
  fail(ErrorCode::device_lost, "input \"{}\" lies on {}, which is lost", input.name,
       region.memory->device->properties().id);
}

}  // namespace

ModelJob::ModelJob(std::shared_ptr<const Replicas> model, const Feeds& feeds, bool split,
                   std::string name)
    : model_(std::move(model)), split_(split), name_(std::move(name)) {
  const CompiledGraph& graph = *model_->graph;
  const std::vector<Tensor> given =
      match_feeds(*graph.placeholders, *graph.placeholder_names, feeds);
  const auto take = [&](std::size_t index) {
    inputs_.push_back(placeholders_.emplace_back(&(*graph.placeholders)[index])->info);
    feeds_.push_back(given[index]);
  };
  for (const CompiledGraph::Input& input : graph.inputs) {
    if (input.is_placeholder()) take(input.placeholder);
  }
  if (graph.overrides) {
    for (const std::size_t index : graph.overrides->candidates()) {
      if (given[index]) take(index);
    }
  }
  if (split_) check_splittable(inputs_, graph.targets);
  for (std::size_t index = 0; index < feeds_.size(); ++index) {
    if (!feeds_[index])
      reject("input \"{}\" is not fed: expected {}", inputs_[index].name, describe(inputs_[index]));
  }
  const auto has_shape = [](const Tensor& feed) { return TensorState::of(feed).placed(); };
  if (std::ranges::all_of(feeds_, has_shape)) check_shapes();
}

std::vector<Event> ModelJob::writers() const {
  std::vector<Event> events;
  for (const Tensor& feed : feeds_) {
    if (Event event = feed.written()) events.push_back(std::move(event));
  }
  return events;
}

void ModelJob::check_shapes() const {
  ShapeChecker checker;
  for (std::size_t index = 0; index < feeds_.size(); ++index)
    checker.check(*placeholders_[index], feeds_[index].shape());
  if (split_) count_rows(inputs_, feeds_);
}

GroupJob::Demand ModelJob::demand() {
  check_shapes();
  std::int64_t elements = 0;
  for (const Tensor& feed : feeds_) elements += feed.element_count();
  const std::int64_t rows = split_ ? std::max<std::int64_t>(1, count_rows(inputs_, feeds_)) : 1;
  return {rows, static_cast<double>(std::max(elements, rows)) / static_cast<double>(rows)};
}

GroupJob::Part ModelJob::start(std::size_t device, const Stream& stream, std::int64_t first_row,
                               std::int64_t rows) {
  // The group takes an empty batch for one row.
  if (split_) rows = std::min(rows, count_rows(inputs_, feeds_));
  std::vector<Feeds::Entry> entries;
  entries.reserve(feeds_.size());
  for (std::size_t index = 0; index < feeds_.size(); ++index) {
    const ValueInfo& input = inputs_[index];
    const Tensor& feed = feeds_[index];
    refuse_if_lost(input, feed);
    entries.emplace_back(input.name,
                         split_ && is_batched(input) ? slice_rows(feed, first_row, rows) : feed);
  }
  const auto run = std::make_shared<Run>(
      model_->executables[device].run_async(stream, Feeds(std::move(entries)), {.name = name_}));
  return {{run, &run->core()}, [self = shared_from_this(), run, first_row, rows] {
            self->collect(run->get(), first_row, rows);
          }};
}

void ModelJob::collect(const Results& results, std::int64_t first_row, std::int64_t rows) {
  if (split_) check_rows(results, rows);
  std::vector<Results::Entry> on_host;
  on_host.reserve(results.size());
  for (const auto& [key, tensor] : results) on_host.emplace_back(key, tensor.to_host());
  const std::lock_guard lock(mutex_);
  parts_.emplace(first_row, std::move(on_host));
}

void ModelJob::finish(const Status& status) noexcept {
  std::unique_lock lock(mutex_);
  const std::map<std::int64_t, Results> parts = std::move(parts_);
  lock.unlock();
  fulfil(promise_, [&] {
    status.throw_if_failed();
    return join_rows(parts);
  });
}

}  // namespace headrace::detail
