#include "demo_traffic.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "progress.hpp"
#include "timing.hpp"

namespace headrace::cli {
namespace {

// A batch repeats the digits until it is long enough to be worth overtaking.
constexpr double least_batch_seconds = 0.002;
constexpr std::size_t most_copies = 16;
// Batches are queued this far ahead, so that the device goes on while this thread has no core.
constexpr double queued_seconds = 0.016;
constexpr std::size_t least_queued = 3, most_queued = 64;
constexpr auto arrival_interval = std::chrono::milliseconds(1);

std::vector<std::ptrdiff_t> best_scores(const Tensor& scores, std::size_t rows) {
  const std::vector<float> values = scores.to_vector<float>();
  const auto classes = static_cast<std::size_t>(scores.shape()[1]);
  std::vector<std::ptrdiff_t> best(rows);
  for (std::size_t index = 0; index < rows; ++index) {
    const auto row = std::span(values).subspan(index * classes, classes);
    best[index] = std::ranges::max_element(row) - row.begin();
  }
  return best;
}

}  // namespace

DemoTraffic::DemoTraffic(Executable classifier, std::span<const std::uint8_t> pixels)
    : classifier_(std::move(classifier)),
      pixels_(pixels),
      urgent_(classifier_.context().create_stream(
          {.priority = -1, .non_blocking = true, .name = "urgent"})),
      bulk_(classifier_.context().create_stream({.non_blocking = true, .name = "bulk"})) {
  const Progress progress("Warming up");
  send_single(urgent_, 0);
  const auto time_batch = [&] {
    const Clock::time_point start = Clock::now();
    classifier_.run(bulk_, {{"pixels", batch_}});
    return seconds_since(start);
  };
  double seconds = 0;
  for (std::size_t copies = 1; seconds < least_batch_seconds && copies <= most_copies;
       copies *= 2) {
    batch_ = repeated(copies);
    seconds = std::min({time_batch(), time_batch(), time_batch()});  // The first one plans.
  }
  queued_batches_ = std::clamp(static_cast<std::size_t>(std::ceil(queued_seconds / seconds)),
                               least_queued, most_queued);
}

// In the device's memory, as the data of a bulk job would be.
Tensor DemoTraffic::repeated(std::size_t copies) const {
  const Tensor batch = Tensor::empty(bulk_, DType::u8, {copies * digit_count(), 1, side, side});
  for (std::size_t copy = 0; copy < copies; ++copy)
    bulk_.upload(batch.buffer().slice(copy * pixels_.size(), pixels_.size()), pixels_);
  return batch;
}

double DemoTraffic::send_single(const Stream& stream, std::size_t digit) const {
  const Clock::time_point start = Clock::now();
  const Tensor image =
      Tensor::from(pixels_.subspan(digit % digit_count() * pixels_per_digit, pixels_per_digit),
                   {1, 1, side, side});
  best_scores(classifier_.run(stream, {{"pixels", image}}, {.name = "one digit"}).at("scores"), 1);
  return seconds_since(start);
}

std::vector<double> DemoTraffic::send_singles() const {
  Progress progress("Single digits");
  std::vector<double> latencies(digit_count());
  for (std::size_t digit = 0; digit < latencies.size(); ++digit) {
    latencies[digit] = send_single(urgent_, digit);
    progress.set(static_cast<double>(digit) / static_cast<double>(latencies.size()));
  }
  return latencies;
}

DemoTraffic::Outcome DemoTraffic::send_both(Lane lane, double seconds) const {
  struct Batch {
    Clock::time_point submitted;
    Run run;
  };
  Progress progress("Single digits and batches");
  Outcome outcome;
  std::deque<Batch> queued;
  Results last;
  const Clock::time_point start = Clock::now();
  Clock::time_point next_arrival = start;
  do {
    while (queued.size() < queued_batches_ && outcome.seconds < seconds) {
      queued.push_back(
          {Clock::now(), classifier_.run_async(bulk_, {{"pixels", batch_}}, {.name = "batch"})});
    }
    if (Clock::now() >= next_arrival) {
      outcome.single_latencies.push_back(
          send_single(lane == Lane::urgent ? urgent_ : bulk_, outcome.single_latencies.size()));
      next_arrival = Clock::now() + arrival_interval;
    }
    queued.front().run.wait_for(std::max(next_arrival - Clock::now(), {}));
    while (!queued.empty() && queued.front().run.ready()) {
      outcome.batch_latencies.push_back(seconds_since(queued.front().submitted));
      last = queued.front().run.get();
      queued.pop_front();
    }
    outcome.seconds = seconds_since(start);
    progress.set(std::min(outcome.seconds / seconds, 1.0));
  } while (outcome.seconds < seconds || !queued.empty());
  outcome.guesses = best_scores(last.at("scores"), digit_count());
  return outcome;
}

}  // namespace headrace::cli
