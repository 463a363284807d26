// One model on every device of the machine: many requests with back-pressure, then a split batch.

#include <headrace/headrace.hpp>

#include <iostream>

int main() {
  hr::Graph graph;
  const hr::Value x = graph.placeholder("x", hr::DType::f32, {"batch", 2});
  graph.output("total", hr::sum(x, {1}));

  std::vector<hr::Context> contexts;
  for (const hr::DeviceProperties& device : hr::devices()) contexts.emplace_back(device.id);
  const hr::DeviceGroup group(graph, contexts, {.max_pending = 8});

  std::vector<hr::Future<hr::Results>> answers;
  for (int number = 0; number < 100; ++number) {
    group.when_room().get();
    const std::vector<float> row{static_cast<float>(number), 1};
    answers.push_back(group.run_async({{x, hr::Tensor::from(row, {1, 2})}}));
  }
  float sum = 0;
  for (const hr::Future<hr::Results>& answer : answers)
    sum += answer.get().at("total").span<float>()[0];

  const hr::Tensor batch = hr::Tensor::from<float>({1, 2, 3, 4, 5, 6}, {3, 2});
  const std::vector<float> totals = group.run_split({{x, batch}}).at("total").to_vector<float>();

  const hr::DeviceGroupStatistics statistics = group.statistics();
  for (std::size_t index = 0; index < contexts.size(); ++index)
    std::cout << contexts[index].device() << " did " << statistics.devices[index].rows << " rows\n";
  return sum == 5050 && totals == std::vector<float>{3, 7, 11} ? 0 : 1;
}
