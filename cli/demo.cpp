#include <fmt/format.h>

#include "base/cache_folder.hpp"
#include "demo_data.hpp"
#include "demo_traffic.hpp"
#include "headrace/monitor.hpp"
#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "model.hpp"
#include "platform/paths.hpp"
#include "text.hpp"
#include "timing.hpp"

namespace headrace::cli {
namespace {

using Lane = DemoTraffic::Lane;

constexpr double urgent_seconds = 0.5, shared_seconds = 0.15;

void draw_first_digits(std::span<const std::uint8_t> pixels,
                       const std::vector<std::ptrdiff_t>& guesses) {
  constexpr std::size_t side = DemoTraffic::side, pixels_per_digit = DemoTraffic::pixels_per_digit;
  constexpr std::size_t shown = 7;
  constexpr std::string_view shades = "   ..::++**###@@@";  // A pixel is from 0 to 16.
  TableRows rows(side + 1, std::vector<std::string>(shown));
  for (std::size_t digit = 0; digit < shown; ++digit) {
    for (std::size_t pixel = 0; pixel < pixels_per_digit; ++pixel) {
      rows[pixel / side][digit] += shades[pixels[digit * pixels_per_digit + pixel]];
    }
    rows[side][digit] = fmt::format(" read {}", guesses[digit]);
  }
  print_table(rows);
}

std::string describe_accuracy(const std::vector<std::ptrdiff_t>& guesses,
                              const std::vector<std::uint8_t>& labels) {
  std::size_t right = 0;
  for (std::size_t digit = 0; digit < labels.size(); ++digit)
    right += guesses[digit] == labels[digit] ? 1 : 0;
  return fmt::format("{:.1f}% ({} of {})",
                     100.0 * static_cast<double>(right) / static_cast<double>(labels.size()), right,
                     labels.size());
}

std::vector<std::string> latency_row(std::string what, const std::vector<double>& samples) {
  const Latency latency = Latency::of(samples);
  return {std::move(what), format_seconds(latency.p50), format_seconds(latency.p99),
          std::to_string(samples.size())};
}

void save_report(const PerformanceReport& report, std::filesystem::path path) {
  const bool was_asked_for = !path.empty();
  try {
    if (!was_asked_for) {
      path = cache_folder() / "demo-report.html";
      std::error_code reported_below;
      create_directories(path.parent_path(), reported_below);
    }
    report.save(path, ReportFormat::html);
    fmt::print("Report: {}\n", printable(platform::to_text(absolute(path))));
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

  const DemoTraffic traffic(classifier, images.span<std::uint8_t>());
  const std::vector<double> alone = traffic.send_singles();
  const DemoTraffic::Outcome shared = traffic.send_both(Lane::shared_with_batches, shared_seconds);
  const Monitor monitor;
  monitor.add_device(context);
  const DemoTraffic::Outcome urgent = traffic.send_both(Lane::urgent, urgent_seconds);
  const PerformanceReport report = monitor.analyze();

  draw_first_digits(images.span<std::uint8_t>(), urgent.guesses);
  fmt::print("\n");
  const auto digits = static_cast<double>(urgent.batch_latencies.size() * traffic.batch_size());
  print_table({{"device", describe_context(context, arguments)},
               {"accuracy", describe_accuracy(urgent.guesses, labels)},
               {"throughput", fmt::format("{:.0f} digits/s in batches, beside the urgent requests",
                                          digits / urgent.seconds)}});
  fmt::print("\n");
  print_table(
      {{"latency", "median", "p99", "requests"},
       latency_row("one digit, on an idle device", alone),
       latency_row("one digit, urgent, beside the batches", urgent.single_latencies),
       latency_row("one digit, queued behind the batches", shared.single_latencies),
       latency_row(fmt::format("a batch of {}, with its time in the queue", traffic.batch_size()),
                   urgent.batch_latencies)});
  fmt::print("\nDigits: UCI Optical Recognition of Handwritten Digits, by E. Alpaydin.\n");
  fmt::print("\nWhat the monitor saw of the urgent requests and the batches\n\n{}\n",
             report.summary());
  save_report(report, platform::to_path(arguments.report));
}

}  // namespace headrace::cli
