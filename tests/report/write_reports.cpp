// Records over 100,000 spans of real work, some with hostile names, and writes each export.
//
//   write_reports FOLDER

#include "headrace/graph.hpp"
#include "headrace/monitor.hpp"

int main(int count, char** words) {
  if (count != 2) return 2;
  const std::string hostile = "</script><img src=x onerror=\"window.broken=1\">\n\\\"\xff";
  const hr::Context context("cpu"), idle("cpu");
  const hr::Monitor monitor({.max_events = 200'000});
  monitor.add_device(context);
  monitor.add_device(idle);

  const hr::Stream first = context.create_stream({.name = "first"});
  const hr::Stream second = context.create_stream({.name = hostile});
  const hr::Kernel kernel("scale", {.cpu = [](const hr::KernelBlock& block) {
                            for (float& value : block.buffer<float>(0)) value *= 2;
                          }});
  const hr::OperationHandle span = monitor.start_operation(
      hostile, context, {.type = hostile, .metadata = {{hostile, hostile}}});
  for (int round = 0; round < 100; ++round) {
    const hr::Buffer buffer = first.allocate(4096);
    first.fill(buffer, 1.0F);
    first.launch(kernel, {.flops = 1024}, {hr::in_out(buffer)});
    second.wait(first.record());
    for (int task = 0; task < 1000; ++task) second.enqueue([] {});
    monitor.start_operation("round", context, {.type = "type " + std::to_string(round)}).end();
  }
  context.synchronize();
  hr::Graph graph;
  const hr::Value x = graph.placeholder("x", hr::DType::f32, {1});
  const hr::Feeds feeds{{x, hr::Tensor::zeros(hr::DType::f32, {1})}};
  graph.run(first, feeds, {x}, {}, {.name = "in time"});
  const hr::RunDescriptor late{.deadline = std::chrono::steady_clock::now(), .name = hostile};
  graph.run_async(second, feeds, {x}, {}, late).wait();
  context.synchronize();
  span.end();

  const std::filesystem::path folder = words[1];
  const hr::PerformanceReport report = monitor.analyze();
  report.save(folder / "report.html", hr::ReportFormat::html);
  report.save(folder / "metrics.txt", hr::ReportFormat::prometheus);
  hr::Monitor().analyze().save(folder / "empty.html", hr::ReportFormat::html);
}
