#include "kernels/gpu/tuner.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/kernel_cache.hpp"

namespace headrace::kernels::gpu {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

// Once the timings of one problem add up to this, no further candidate is tried.
constexpr nanoseconds timing_budget = 100ms;
// Launches are timed in batches that take the portable kernel about this long.
constexpr nanoseconds batch_time = 1ms;
constexpr std::int64_t most_repeats = 16;
// The best few are timed again, since the device's clock rises as it warms.
constexpr std::size_t finalists = 4;
// A library's call cuts a plan's CUDA graph in two, which a timing of the call alone does not show.
constexpr nanoseconds library_handicap = 4us;

struct Entrant {
  LoadedKernel kernel;
  nanoseconds time;
};

nanoseconds cost_in_plan(const Entrant& entrant) {
  return entrant.time + (entrant.kernel.library().empty() ? 0ns : library_handicap);
}

std::string in_microseconds(nanoseconds time) {
  return fmt::format("{:.1f} us", static_cast<double>(time.count()) / 1e3);
}

bool is_hurried(const Tuner::Request& request) {
  return request.hurry != nullptr && *request.hurry;
}

void add_sources(const std::vector<Step>& steps, std::vector<const Source*>& sources) {
  for (const Step& step : steps) sources.push_back(step.source);
}

}  // namespace

bool environment_allows_tuning() {
  const char* const value = std::getenv("HEADRACE_TUNING");
  return value == nullptr || std::string_view(value) != "off";
}

std::string Tuner::key_of(const Contest& contest, bool measured) const {
  const DeviceProperties& device = device_.device().properties();
  return driver::KernelCache::key(
      fmt::format("{} {}, {} units, driver {}",
                  device_.dialect() == Dialect::cuda ? "CUDA" : "OpenCL", device.name,
                  device.compute_units, device.driver_version.value_or("")),
      measured ? "fastest" : "first", contest.key, {});
}

std::optional<Tuner::Verdict> Tuner::recall(const Contest& contest, bool measured) {
  const std::string key = key_of(contest, measured);
  std::unique_lock lock(mutex_);
  if (const auto found = verdicts_.find(key); found != verdicts_.end()) return found->second;
  lock.unlock();
  if (!measured) return std::nullopt;
  const std::optional<std::string> entry = driver::KernelCache::from_environment().load(key);
  if (!entry) return std::nullopt;
  Verdict verdict;
  std::istringstream lines(*entry);
  for (std::string* line : {&verdict.name, &verdict.library, &verdict.reason})
    std::getline(lines, *line);
  lock.lock();
  return verdicts_.try_emplace(key, std::move(verdict)).first->second;
}

void Tuner::remember(const Contest& contest, bool measured, const Choice& choice) {
  if (!choice.kernel) return;
  const std::string key = key_of(contest, measured);
  const Verdict verdict{std::string(choice.kernel->name()), choice.kernel->library(),
                        choice.reason};
  {
    const std::lock_guard lock(mutex_);
    verdicts_[key] = verdict;
  }
  if (!measured) return;
  driver::KernelCache::from_environment().store(
      key, fmt::format("{}\n{}\n{}\n", verdict.name, verdict.library, verdict.reason));
}

// Another version of a library has not been checked, and may propose other kernels.
std::optional<Tuner::Choice> Tuner::load_recalled(const Kernel& kernel, bool measured) {
  const std::optional<Verdict> verdict = recall(kernel.contest, measured);
  if (!verdict) return std::nullopt;
  if (verdict->name == kernel.name) return {{LoadedKernel::load(kernel, device_), verdict->reason}};
  const std::vector<Candidate>& candidates = kernel.contest.candidates;
  const auto found = std::ranges::find(candidates, verdict->name, &Candidate::name);
  if (found == candidates.end()) return std::nullopt;
  std::optional<LoadedKernel> loaded = try_candidate(*found, kernel.contest, nullptr);
  if (!loaded || loaded->library() != verdict->library) return std::nullopt;
  return {{std::move(loaded), verdict->reason}};
}

void Tuner::list_sources(const Request& request, std::vector<const Source*>& sources) {
  const Kernel& kernel = request.kernel;
  const std::vector<Candidate>& candidates = kernel.contest.candidates;
  if (candidates.empty()) return add_sources(kernel.steps, sources);
  const std::optional<Verdict> verdict = recall(kernel.contest, request.measures);
  const bool tries_all = !verdict && request.measures && !is_hurried(request);
  const std::string& likeliest = verdict ? verdict->name : candidates.front().name;
  for (const Candidate& candidate : candidates) {
    if (tries_all || candidate.name == likeliest) add_sources(candidate.emit().steps, sources);
  }
  const bool checks = tries_all || (!verdict && !candidates.front().plain);
  if (checks || likeliest == kernel.name) add_sources(kernel.steps, sources);
  if (checks) std::ranges::copy(Trial::sources(device_), std::back_inserter(sources));
}

void Tuner::list_siblings(const Kernel& kernel, std::vector<const Source*>& sources) const {
  const auto add = [&](const auto& more) { std::ranges::copy(more, std::back_inserter(sources)); };
  add(kernel.siblings);
  add_sources(kernel.steps, sources);
  const Contest& contest = kernel.contest;
  if (contest.candidates.empty()) return;
  add(Trial::sources(device_));
  for (const Candidate& candidate : contest.candidates)
    add_sources(candidate.emit().steps, sources);
  if (contest.siblings) add(contest.siblings());
}

// It is checked unless `trial` is empty.
std::optional<LoadedKernel> Tuner::try_candidate(const Candidate& candidate, const Contest& contest,
                                                 const std::function<Trial&()>& trial) {
  std::string warning;
  try {
    std::optional<LoadedKernel> loaded = LoadedKernel::load(candidate, device_);
    if (!loaded || !trial || trial().agrees(*loaded, candidate.rounds_sums)) return loaded;
    const std::string library = loaded->library();
    warning = fmt::format("{} gave a wrong result", library.empty() ? candidate.name : library);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_lost || error.code() == ErrorCode::out_of_memory) throw;
    warning = error.what();
  }
  std::unique_lock lock(mutex_);
  const bool is_new = warnings_.insert(warning).second;
  lock.unlock();
  if (is_new) {
    log_message(LogLevel::warning, "{} drops the kernel \"{}\" for {}, and uses another: {}",
                device_.device().properties().id, candidate.name, contest.key, warning);
  }
  return std::nullopt;
}

Tuner::Choice Tuner::take_first(const Request& request) {
  const Kernel& kernel = request.kernel;
  std::optional<Trial> trial;
  const std::function<Trial&()> get_trial = [&]() -> Trial& {
    if (trial) return *trial;
    const std::optional<LoadedKernel> portable = LoadedKernel::load(kernel, device_);
    if (!portable) fail(ErrorCode::unsupported, "there is no kernel to check it against");
    return trial.emplace(device_, kernel, *portable, request.operands);
  };
  for (const Candidate& candidate : kernel.contest.candidates) {
    if (auto loaded =
            try_candidate(candidate, kernel.contest, candidate.plain ? nullptr : get_trial))
      return {std::move(loaded), "not tuned"};
  }
  return {LoadedKernel::load(kernel, device_), "not tuned"};
}

// Nothing if it was hurried, or the portable kernel cannot run.
std::optional<Tuner::Choice> Tuner::measure(const Request& request) {
  const Kernel& kernel = request.kernel;
  std::optional<LoadedKernel> portable = LoadedKernel::load(kernel, device_);
  if (!portable) return std::nullopt;
  Trial trial(device_, kernel, *portable, request.operands);
  const nanoseconds once = std::max(trial.time(*portable, 1), 1ns);
  const auto repeats =
      static_cast<int>(std::clamp<std::int64_t>(batch_time / once, 1, most_repeats));
  nanoseconds spent{};
  const auto time = [&](const LoadedKernel& loaded) {
    const nanoseconds each = trial.time(loaded, repeats);
    spent += each * repeats;
    log_message(LogLevel::debug, "{} takes {} for {}", loaded.name(), in_microseconds(each),
                kernel.contest.key);
    return each;
  };

  std::vector<Entrant> entrants;
  const nanoseconds portable_time = repeats > 1 ? time(*portable) : once;
  entrants.push_back({std::move(*portable), portable_time});
  for (const Candidate& candidate : kernel.contest.candidates) {
    if (is_hurried(request)) return std::nullopt;
    if (spent > timing_budget) break;
    auto loaded = try_candidate(candidate, kernel.contest, [&]() -> Trial& { return trial; });
    if (!loaded) continue;
    const nanoseconds each = time(*loaded);
    entrants.push_back({std::move(*loaded), each});
  }
  std::ranges::stable_sort(entrants, {}, cost_in_plan);
  const auto best = std::span(entrants).first(std::min(entrants.size(), finalists));
  for (Entrant& entrant : best) {
    if (spent <= timing_budget) entrant.time = std::min(entrant.time, time(entrant.kernel));
  }
  Entrant& winner = *std::ranges::min_element(best, {}, cost_in_plan);
  const std::string library = winner.kernel.library();
  return {{std::move(winner.kernel),
           fmt::format("{}the fastest of {}, at {}; the portable kernel took {}",
                       library.empty() ? "" : library + ", ", entrants.size(),
                       in_microseconds(winner.time), in_microseconds(portable_time))}};
}

Tuner::Choice Tuner::choose(const Request& request) try {
  const Kernel& kernel = request.kernel;
  if (kernel.contest.candidates.empty()) return {LoadedKernel::load(kernel, device_)};
  if (request.measures) {
    if (auto recalled = load_recalled(kernel, true)) return std::move(*recalled);
  }
  if (request.measures && !is_hurried(request)) {
    const std::lock_guard timing(timing_mutex_);
    if (auto recalled = load_recalled(kernel, true)) return std::move(*recalled);
    if (auto measured = measure(request)) {
      remember(kernel.contest, true, *measured);
      return std::move(*measured);
    }
  }
  if (auto recalled = load_recalled(kernel, false)) return std::move(*recalled);
  Choice first = take_first(request);
  remember(kernel.contest, false, first);
  return first;
} catch (const Error& error) {
  // A want of memory may pass, so this choice is not remembered.
  if (error.code() == ErrorCode::device_lost || request.kernel.contest.candidates.empty()) throw;
  log_message(LogLevel::warning, "{} cannot try kernels for {}, and uses the portable one: {}",
              device_.device().properties().id, request.kernel.contest.key, error.what());
  return {LoadedKernel::load(request.kernel, device_), "not tuned"};
}

}  // namespace headrace::kernels::gpu
