#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "base/cache_folder.hpp"
#include "demo_data.hpp"
#include "headrace/monitor.hpp"
#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "model.hpp"
#include "progress.hpp"
#include "text.hpp"
#include "timing.hpp"

namespace headrace::cli {
namespace {

constexpr std::size_t side = 8, pixels_per_digit = side * side;
constexpr std::size_t stream_count = 4, requests_in_flight = 8;
// The digits are gone through this many times, for steadier figures.
constexpr std::size_t timed_passes = 40;

struct Outcome {
  std::vector<std::ptrdiff_t> guesses;
  std::vector<double> latencies;
  double seconds = 0;
};

Outcome classify(const Executable& classifier, std::span<const std::uint8_t> pixels,
                 std::size_t passes) {
  struct Request {
    Run run;
    Clock::time_point submitted;
  };
  std::vector<Stream> streams;
  while (streams.size() < stream_count) {
    streams.push_back(classifier.context().create_stream(
        {.non_blocking = true, .name = fmt::format("digits {}", streams.size())}));
  }
  const std::size_t digits = pixels.size() / pixels_per_digit;
  const std::size_t total = passes * digits;

  Outcome outcome;
  Progress progress("Classifying");
  std::deque<Request> in_flight;
  const Clock::time_point start = Clock::now();
  for (std::size_t next = 0; outcome.guesses.size() < total;) {
    for (; next < total && in_flight.size() < requests_in_flight; ++next) {
      const Clock::time_point submitted = Clock::now();
      const Tensor digit = Tensor::from(
          pixels.subspan(next % digits * pixels_per_digit, pixels_per_digit), {1, 1, side, side});
      in_flight.push_back(
          {classifier.run_async(streams[next % stream_count], {{"pixels", digit}}), submitted});
    }
    const std::vector<float> scores = in_flight.front().run.get().at("scores").to_vector<float>();
    outcome.guesses.push_back(std::ranges::max_element(scores) - scores.begin());
    outcome.latencies.push_back(seconds_since(in_flight.front().submitted));
    in_flight.pop_front();
    progress.set(static_cast<double>(outcome.guesses.size()) / static_cast<double>(total));
  }
  outcome.seconds = seconds_since(start);
  return outcome;
}

void draw_first_digits(std::span<const std::uint8_t> pixels,
                       const std::vector<std::ptrdiff_t>& guesses) {
  constexpr std::size_t shown = 7;
  constexpr std::string_view shades = "   ..::++**###@@@";  // A pixel is from 0 to 16.
  std::vector<std::vector<std::string>> rows(side + 1, std::vector<std::string>(shown));
  for (std::size_t digit = 0; digit < shown; ++digit) {
    for (std::size_t pixel = 0; pixel < pixels_per_digit; ++pixel) {
      rows[pixel / side][digit] += shades[pixels[digit * pixels_per_digit + pixel]];
    }
    rows[side][digit] = fmt::format(" read {}", guesses[digit]);
  }
  print_table(rows);
}

void show_where_the_time_went(const Executable& classifier, std::span<const std::uint8_t> pixels,
                              std::filesystem::path path) {
  const Monitor monitor;
  monitor.add_device(classifier.context());
  classify(classifier, pixels, 1);
  const PerformanceReport report = monitor.analyze();
  fmt::print("\nOnce more, with the monitor on\n\n{}\n", report.summary());
  const bool was_asked_for = !path.empty();
  try {
    if (!was_asked_for) {
      path = cache_folder() / "demo-report.html";
      std::error_code reported_below;
      create_directories(path.parent_path(), reported_below);
    }
    report.save(path, ReportFormat::html);
    fmt::print("Report: {}\n", printable(absolute(path).string()));
  } catch (const Error& error) {
    if (was_asked_for) throw;
    note(fmt::format("{}; choose another place with --report", error.what()));
  }
}

}  // namespace

void demo(const DemoArguments& arguments) {
  const Context context = open_context(arguments);
  const Executable classifier = load_onnx(digits_onnx()).compile(context);
  const Tensor images = load_npy(test_images_npy());
  const std::vector<std::uint8_t> labels = load_npy(test_labels_npy()).to_vector<std::uint8_t>();
  fmt::print("Classifying {} handwritten digits that the model was not trained on\n\n",
             labels.size());
  std::fflush(stdout);

  const Outcome outcome = classify(classifier, images.span<std::uint8_t>(), timed_passes);
  std::size_t right = 0;
  for (std::size_t digit = 0; digit < labels.size(); ++digit)
    right += outcome.guesses[digit] == labels[digit] ? 1 : 0;
  draw_first_digits(images.span<std::uint8_t>(), outcome.guesses);
  fmt::print("\n");
  const auto requests = static_cast<double>(outcome.guesses.size());
  print_table(
      {{"device", describe_context(context, arguments)},
       {"accuracy",
        fmt::format("{:.1f}% ({} of {})",
                    100.0 * static_cast<double>(right) / static_cast<double>(labels.size()), right,
                    labels.size())},
       {"throughput",
        fmt::format("{:.0f} digits/s ({} requests of one digit, {} in flight on {} streams)",
                    requests / outcome.seconds, requests, requests_in_flight, stream_count)},
       {"latency", Latency::of(outcome.latencies).describe()}});
  fmt::print("\nDigits: UCI Optical Recognition of Handwritten Digits, by E. Alpaydin.\n");
  show_where_the_time_went(classifier, images.span<std::uint8_t>(), arguments.report);
}

}  // namespace headrace::cli
