#include "headrace/executable.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "executor/feeds.hpp"
#include "executor/overrides.hpp"
#include "executor/plan_summary.hpp"
#include "executor/submit.hpp"

namespace headrace {
namespace {

// The shape of an input that has only one.
Shape fixed_shape(const ValueInfo& info) {
  const auto fixed = [](const Dimension& dimension) { return dimension.size().has_value(); };
  if (!info.shape || !std::ranges::all_of(*info.shape, fixed)) {
    reject("input \"{}\" needs a shape: it is {}", info.name, detail::describe(info));
  }
  Shape shape;
  for (const Dimension& dimension : *info.shape) shape.push_back(*dimension.size());
  return shape;
}

}  // namespace

std::vector<ValueInfo> Executable::inputs() const {
  std::vector<ValueInfo> infos;
  for (const detail::CompiledGraph::Input& input : compiled_->inputs) {
    if (input.is_placeholder()) infos.push_back((*compiled_->placeholders)[input.placeholder].info);
  }
  return infos;
}

const std::vector<ValueInfo>& Executable::outputs() const { return compiled_->declared_targets; }

PlanSummary Executable::prepare(const std::vector<std::pair<ValueKey, Shape>>& shapes) const {
  const std::vector<detail::Placeholder>& placeholders = *compiled_->placeholders;
  std::vector<std::optional<Shape>> given(placeholders.size());
  for (const auto& [key, shape] : shapes) {
    shape.element_count();  // Refuses a negative size.
    given[detail::find_placeholder(placeholders, *compiled_->placeholder_names, key)] = shape;
  }
  const auto compiled = detail::with_overrides(
      compiled_, [&](std::size_t index) { return given[index].has_value(); });
  detail::ShapeChecker checker;
  const Shape one_element;
  std::vector<compiler::PlanInput> inputs;
  for (const detail::CompiledGraph::Input& input : compiled->inputs) {
    if (!input.is_placeholder()) {
      inputs.push_back({input.variable ? &input.variable->shape : &one_element});
      continue;
    }
    const ValueInfo& info = placeholders[input.placeholder].info;
    std::optional<Shape>& shape = given[input.placeholder];
    if (!shape) shape = fixed_shape(info);
    checker.check(placeholders[input.placeholder], *shape);
    inputs.push_back({&detail::shape_as_read(info, *shape)});
  }

  return detail::summarize(
      *compiled->plans->plan(inputs, detail::plan_target(*compiled, context_)));
}

std::size_t Executable::cached_plans() const {
  return compiled_->plans ? compiled_->plans->size() : 0;
}

Run Executable::run_async(const Stream& stream, const Feeds& feeds,
                          const RunDescriptor& descriptor) const {
  return run_async_into(stream, feeds, {}, descriptor);
}

Results Executable::run(const Stream& stream, const Feeds& feeds,
                        const RunDescriptor& descriptor) const {
  return detail::submit_run(compiled_, {.stream = stream,
                                        .placeholders = *compiled_->placeholders,
                                        .feeds = feeds,
                                        .destinations = {},
                                        .descriptor = descriptor,
                                        .caller_waits = true})
      .get();
}

Run Executable::run_async_into(const Stream& stream, const Feeds& feeds, const Results& results,
                               const RunDescriptor& descriptor) const {
  return detail::submit_run(compiled_,
                            {stream, *compiled_->placeholders, feeds, results, descriptor});
}

Run Executable::run_async(const Feeds& feeds, const RunDescriptor& descriptor) const {
  return run_async_into(feeds, Results(), descriptor);
}

Results Executable::run(const Feeds& feeds, const RunDescriptor& descriptor) const {
  return detail::submit_run(compiled_, {.stream = context_.default_stream(),
                                        .placeholders = *compiled_->placeholders,
                                        .feeds = feeds,
                                        .destinations = {},
                                        .descriptor = descriptor,
                                        .streamless = true,
                                        .caller_waits = true})
      .get();
}

Run Executable::run_async_into(const Feeds& feeds, const Results& results,
                               const RunDescriptor& descriptor) const {
  return detail::submit_run(compiled_, {context_.default_stream(), *compiled_->placeholders, feeds,
                                        results, descriptor, true});
}

}  // namespace headrace
