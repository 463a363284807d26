// Why a run missed its deadline: the time from its submission to its deadline, divided by cause.

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <map>
#include <span>
#include <utility>

#include "monitor/analysis/sharing.hpp"
#include "trace/run_outcome.hpp"

namespace headrace {
namespace monitor {
namespace {

// Explaining one reads all the work that overlaps it, which in a backlog is most of the record.
constexpr std::size_t max_explained_misses = 100;

Interval common_part(const Span& span, Interval interval) {
  return {std::max(span.start, interval.start), std::min(span.end, interval.end)};
}

/// Finds the spans of a list, which is in order of start, that overlap an interval.
class OverlapIndex {
 public:
  explicit OverlapIndex(const Spans& spans) : spans_(spans) {
    reach_.reserve(spans.size());
    for (const Span* span : spans)
      reach_.push_back(std::max(span->end, reach_.empty() ? span->end : reach_.back()));
  }

  template <class Predicate>
  Spans during(Interval interval, Predicate keep) const {
    Spans found;
    auto next =
        spans_.begin() + (std::ranges::upper_bound(reach_, interval.start) - reach_.begin());
    for (; next != spans_.end() && (*next)->start < interval.end; ++next) {
      if ((*next)->end > interval.start && keep(**next)) found.push_back(*next);
    }
    return found;
  }

 private:
  const Spans& spans_;
  std::vector<Time> reach_;  // The latest end so far.
};

// A wait's one detail says what it was for.
const std::string& name_to_blame(const Span& span) {
  const trace::Label& label = *span.work.label;
  return span.kind == Kind::wait && !label.details.empty() ? label.details.front().second
                                                           : label.name;
}

// One of the spans that, by name and stream, cover the most of the time.
const Span* chief_of(const Spans& spans, const Intervals& time) {
  std::map<std::pair<std::uint64_t, std::string_view>, Time> totals;
  const Span* chief = nullptr;
  Time most = 0;
  for (const Span* span : spans) {
    Time& total = totals[{span->stream(), name_to_blame(*span)}];
    total += time.overlap({span->start, span->end});
    if (total <= most) continue;
    most = total;
    chief = span;
  }
  return chief;
}

class MissExplainer {
 public:
  MissExplainer(const Analysis& analysis, std::size_t device)
      : analysis_(analysis),
        sharing_(analysis, device),
        work_(sharing_.work()),
        waits_(analysis.devices[device].waits),
        steps_(analysis.devices[device].steps) {}

  MissedDeadline explain(const Span& run) const {
    using std::chrono::nanoseconds;
    MissedDeadline miss{.device = analysis_.recording.devices[run.device].id,
                        .stream = run.track->name,
                        .name = run.work.label->name,
                        .allowed = nanoseconds(deadline_of(run) - run.start),
                        .latency = nanoseconds(run.duration())};
    // What came before the window is not known, so the run is judged by the rest.
    const Interval allowed{std::max(run.start, analysis_.recording.begin), deadline_of(run)};
    if (allowed.length() <= 0) {
      miss.cause = miss.allowed.count() <= 0 ? DelayCause::submission : DelayCause::unrecorded;
      return miss;
    }
    const Parts parts = divide(run, allowed);
    const auto largest = std::ranges::max_element(parts, {}, &Part::time);
    miss.cause = largest->cause;
    miss.delay = nanoseconds(largest->time);
    if (const Span* const chief = chief_of(largest->suspects, largest->when)) {
      miss.behind = name_to_blame(*chief);
      miss.behind_stream = chief->track->name;
    }
    return miss;
  }

 private:
  struct Part {
    DelayCause cause;
    Time time = 0;
    Intervals when = {};
    Spans suspects = {};
  };
  using Parts = std::array<Part, 7>;

  Parts divide(const Span& run, Interval allowed) const {
    const auto in_stream = [&](const Span& span) { return span.stream() == run.stream(); };
    const auto is_own = [&](const Span& span) {
      return in_stream(span) && span.sequence == run.sequence;
    };
    // Each moment goes to the first cause that claims it.
    Intervals left({allowed});
    const auto claim = [&](DelayCause cause, const Intervals& when, Spans suspects) {
      Part part{cause, 0, when & left, std::move(suspects)};
      part.time = part.when.length();
      left = left - when;
      return part;
    };
    const auto claim_for = [&](DelayCause cause, Spans suspects) {
      const Intervals when = cover(suspects);
      return claim(cause, when, std::move(suspects));
    };

    Part submission = claim(DelayCause::submission, Intervals({{run.start, run.submitted}}), {});
    // A GPU's record of a run holds its wait for memory.
    Part memory = claim_for(DelayCause::memory, waits_.during(allowed, [&](const Span& span) {
      return in_stream(span) && waits_for_memory(span);
    }));
    const Spans itself = work_.during(allowed, is_own);
    Part own = claim(DelayCause::own_work, cover(itself), steps_.during(allowed, is_own));
    Part earlier = claim_for(DelayCause::earlier_work, work_.during(allowed, [&](const Span& span) {
      return in_stream(span) && span.sequence < run.sequence;
    }));
    Part wait = claim_for(DelayCause::wait, waits_.during(allowed, in_stream));
    Part others = claim_for(DelayCause::other_streams, work_.during(allowed, [&](const Span& span) {
      return !in_stream(span) && computes(span);
    }));
    // Other streams also take time from a run that has started.
    for (const Span* span : itself) {
      const auto had = std::min<Time>(
          std::llround(sharing_.own_time(*span, common_part(*span, allowed))), own.time);
      others.time += std::exchange(own.time, had) - had;
      others.when = others.when | own.when;
    }
    return {std::move(own),
            std::move(earlier),
            std::move(wait),
            std::move(others),
            std::move(submission),
            std::move(memory),
            Part{DelayCause::unrecorded, left.length()}};
  }

  const Analysis& analysis_;
  const Sharing sharing_;
  const OverlapIndex work_, waits_, steps_;
};

}  // namespace

std::vector<MissedDeadline> explain_misses(const Analysis& analysis, std::size_t device) {
  Spans late;
  std::ranges::copy_if(
      analysis.devices[device].outcomes, std::back_inserter(late),
      [](const Span* run) { return run->outcome == trace::Outcome::missed_deadline; });
  if (late.empty()) return {};
  std::ranges::stable_sort(late, {}, &Span::end);
  const MissExplainer explainer(analysis, device);
  std::vector<MissedDeadline> misses;
  for (const Span* run : std::span(late).last(std::min(late.size(), max_explained_misses)))
    misses.push_back(explainer.explain(*run));
  return misses;
}

}  // namespace monitor

std::string_view to_string(DelayCause cause) {
  constexpr std::array names = {"own_work",   "earlier_work", "wait",      "other_streams",
                                "submission", "memory",       "unrecorded"};
  return names.at(static_cast<std::size_t>(cause));
}

}  // namespace headrace
