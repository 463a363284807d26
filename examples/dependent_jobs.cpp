// A job that depends on a flaky one, which is retried, with a pause in the middle.

#include <headrace/execution_context.hpp>

#include <iostream>
#include <numeric>

int main() {
  const hr::Context context("auto");
  const hr::ExecutionContext execution(context);
  const hr::Buffer numbers = context.default_stream().allocate(4 * sizeof(int));

  execution.add_dependency("sum", "load");
  const hr::Future<int> sum = execution.execute("sum", [&](hr::OperationInfo& info) {
    return info.stream.download<int>(numbers).then(
        [](const std::vector<int>& values) { return std::reduce(values.begin(), values.end()); });
  });

  const auto load = [&](hr::OperationInfo& info) {
    if (info.attempt < 3) throw hr::Error(hr::ErrorCode::unavailable, "the source is busy");
    info.stream.upload(numbers, std::vector{1, 2, 3, 4});
  };
  execution.execute("load", load, {.timeout = std::chrono::seconds(30), .retries = 3});

  execution.pause().get();
  std::cout << "paused; healthy: " << execution.check_health().get().healthy << '\n';
  execution.resume();

  const int total = sum.get();
  std::cout << "the sum is " << total << ", after " << execution.statistics().retries
            << " retries\n";
  return total == 10 && context.races().empty() ? 0 : 1;
}
