// The part of `Graph` that compiles and runs.

#include <algorithm>
#include <list>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/yielding.hpp"
#include "executor/submit.hpp"
#include "kernels/gpu/device_kernels.hpp"

namespace headrace {
namespace detail {

/// What `Graph::run_async` has compiled, with the most recently used first.
struct CompileCache {
  /// Each entry has its own packed weights, so few are kept.
  static constexpr std::size_t capacity = 16;

  struct Entry {
    std::vector<NamedOutput> targets;
    std::vector<ir::ValueId> assignments;
    std::shared_ptr<const CompiledGraph> compiled;
  };
  std::list<Entry> entries;
};

}  // namespace detail

namespace {

using detail::Compilation;
using detail::CompileCache;
using detail::GraphState;
using detail::NamedOutput;

std::vector<NamedOutput> name_targets(const GraphState& state, const std::vector<Value>& values) {
  std::vector<NamedOutput> targets;
  std::unordered_set<ir::ValueId> seen;
  for (const Value& value : values) {
    const ir::ValueId id = state.id(value);
    if (seen.insert(id).second) targets.push_back({state.name(id), id});
  }
  return targets;
}

std::vector<ir::ValueId> assignment_ids(const GraphState& state,
                                        const std::vector<Node>& operations) {
  std::vector<ir::ValueId> ids;
  std::unordered_set<ir::ValueId> seen;
  for (const Node& operation : operations) {
    const ir::ValueId id = state.id(GraphState::value_of(operation));
    if (seen.insert(id).second) ids.push_back(id);
  }
  return ids;
}

Compilation cut_out_named_outputs(const GraphState& state) {
  const std::lock_guard lock(state.mutex);
  if (state.outputs.empty())
    reject("the graph has no named outputs: add one with output(), or give targets");
  return {state, state.outputs, {}};
}

// `lock` holds the graph's mutex, and is released.
Run run_cached(GraphState& state, std::unique_lock<RecursiveMutex> lock, CompileCache::Entry wanted,
               detail::RunRequest request) {
  const Context context = request.stream.context();
  const WorkPriority priority(request.stream.priority());
  if (!state.compile_cache) state.compile_cache = std::make_shared<CompileCache>();
  std::list<CompileCache::Entry>& entries = state.compile_cache->entries;
  std::list<CompileCache::Entry> evicted;  // Freed outside the lock.
  const std::string_view key = detail::target_of(context, Precision::full)->traits().cache_key;
  const auto found = std::ranges::find_if(entries, [&](const CompileCache::Entry& entry) {
    return entry.targets == wanted.targets && entry.assignments == wanted.assignments &&
           entry.compiled->target->traits().cache_key == key;
  });
  if (found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
  } else {
    Compilation compilation(state, wanted.targets, wanted.assignments);
    lock.unlock();
    wanted.compiled = std::move(compilation).finish(context, {});
    lock.lock();
    entries.push_front(std::move(wanted));
    if (entries.size() > CompileCache::capacity)
      evicted.splice(evicted.end(), entries, std::prev(entries.end()));
  }
  const auto compiled = entries.front().compiled;
  const auto placeholders = state.placeholders();
  lock.unlock();
  request.placeholders = *placeholders;
  return detail::submit_run(compiled, request);
}

Run run_targets(GraphState& state, const std::vector<Value>& targets,
                const std::vector<Node>& operations, const detail::RunRequest& request) {
  std::unique_lock lock(state.mutex);
  CompileCache::Entry wanted{name_targets(state, targets), assignment_ids(state, operations)};
  return run_cached(state, std::move(lock), std::move(wanted), request);
}

Run run_into(GraphState& state, const std::vector<Node>& operations,
             const detail::RunRequest& request) {
  std::unique_lock lock(state.mutex);
  CompileCache::Entry wanted{{}, assignment_ids(state, operations)};
  for (const auto& [key, tensor] : request.destinations)
    wanted.targets.push_back({key.name(), state.find(key)});
  return run_cached(state, std::move(lock), std::move(wanted), request);
}

}  // namespace

Executable Graph::compile(const Context& context, const CompileOptions& options) const& {
  return Graph(*this).compile(context, options);
}

Executable Graph::compile(const Context& context, const CompileOptions& options) && {
  Compilation compilation = cut_out_named_outputs(GraphState::of(*this));
  state_.reset();
  return {context, std::move(compilation).finish(context, options)};
}

Executable Graph::compile_targets(const Context& context, const std::vector<Value>& targets,
                                  const std::vector<Node>& operations,
                                  const CompileOptions& options) const {
  const GraphState& state = GraphState::of(*this);
  std::unique_lock lock(state.mutex);
  Compilation compilation(state, name_targets(state, targets), assignment_ids(state, operations));
  lock.unlock();
  return {context, std::move(compilation).finish(context, options)};
}

Run Graph::run_async(const Stream& stream, const Feeds& feeds, const std::vector<Value>& targets,
                     const std::vector<Node>& operations, const RunDescriptor& descriptor) const {
  return run_targets(GraphState::of(*this), targets, operations,
                     {stream, {}, feeds, {}, descriptor});
}

Results Graph::run(const Stream& stream, const Feeds& feeds, const std::vector<Value>& targets,
                   const std::vector<Node>& operations, const RunDescriptor& descriptor) const {
  detail::RunRequest request{stream, {}, feeds, {}, descriptor};
  request.caller_waits = true;
  return run_targets(GraphState::of(*this), targets, operations, request).get();
}

Run Graph::run_async_into(const Stream& stream, const Feeds& feeds, const Results& results,
                          const std::vector<Node>& operations,
                          const RunDescriptor& descriptor) const {
  return run_into(GraphState::of(*this), operations, {stream, {}, feeds, results, descriptor});
}

Run Graph::run_async(const Feeds& feeds, const std::vector<Value>& targets,
                     const std::vector<Node>& operations, const RunDescriptor& descriptor) const {
  return run_targets(GraphState::of(*this), targets, operations,
                     {default_context().default_stream(), {}, feeds, {}, descriptor, true});
}

Results Graph::run(const Feeds& feeds, const std::vector<Value>& targets,
                   const std::vector<Node>& operations, const RunDescriptor& descriptor) const {
  detail::RunRequest request{default_context().default_stream(), {}, feeds, {}, descriptor, true};
  request.caller_waits = true;
  return run_targets(GraphState::of(*this), targets, operations, request).get();
}

Run Graph::run_async_into(const Feeds& feeds, const Results& results,
                          const std::vector<Node>& operations,
                          const RunDescriptor& descriptor) const {
  return run_into(GraphState::of(*this), operations,
                  {default_context().default_stream(), {}, feeds, results, descriptor, true});
}

Tensor Graph::read_variable(const Value& variable) const {
  const GraphState& state = GraphState::of(*this);
  {
    const std::lock_guard lock(state.mutex);
    state.variable(state.id(variable));
  }
  // A stream of its own, so that the read waits for nothing but the variable. It is compiled apart
  // from the cache, where reading many variables would push out the graph's real work.
  const Context context = default_context();
  const Stream stream = context.create_stream({.non_blocking = true, .name = "read_variable"});
  return compile(context, {variable}).run_async(stream, {}).results().at(variable);
}

}  // namespace headrace
