#include "clients.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "device_list.hpp"
#include "headrace/onnx.hpp"
#include "model.hpp"
#include "progress.hpp"
#include "timing.hpp"

namespace headrace::cli {

Clients::Clients(const BenchArguments& arguments,
                 const std::function<void(CompileOptions&)>& adjust)
    : labels_(device_names(arguments)), count_(arguments.streams * labels_.size()) {
  const Clock::time_point start = Clock::now();
  contexts_ = open_contexts(arguments);
  for (std::size_t index = 0; index < labels_.size(); ++index) {
    if (!labels_[index].starts_with("cpu@")) labels_[index] = contexts_[index].device();
  }
  CompileOptions options = compile_options(arguments);
  if (adjust) adjust(options);

  std::vector<ValueInfo> inputs;
  {
    const Progress progress("Loading");
    Graph graph = load_onnx(arguments.model);
    inputs = graph.inputs();
    if (contexts_.size() == 1) {
      replicas_.push_back(std::move(graph).compile(contexts_.front(), options));
    } else {
      group_ =
          DeviceGroup(std::move(graph), contexts_, {.max_pending = count_, .compile = options});
      replicas_ = group_->replicas();
    }
  }
  load_seconds_ = seconds_since(start);

  const Model model{std::move(inputs), executable()};
  feeds_ = read_inputs(model, arguments.inputs);
  generate_inputs(model, arguments.shapes, arguments.seed, feeds_);
  while (!group_ && streams_.size() < count_) {
    streams_.push_back(contexts_.front().create_stream(
        {.non_blocking = true, .name = fmt::format("client {}", streams_.size())}));
  }
}

double Clients::run_first() const {
  const Progress progress("First run");
  double longest = 0;
  for (const Executable& replica : replicas_) {
    const Stream stream =
        group_ ? replica.context().create_stream({.non_blocking = true, .name = "first run"})
               : streams_.front();
    const Clock::time_point start = Clock::now();
    replica.run(stream, feeds_);
    longest = std::max(longest, seconds_since(start));
  }
  return longest;
}

std::vector<double> Clients::run_for(double seconds, const std::string& label) const {
  Progress progress(label);
  const Clock::time_point start = Clock::now();
  const auto serve = [&](std::size_t client) {
    std::vector<double> samples;
    do {
      const Clock::time_point submitted = Clock::now();
      group_ ? group_->run(feeds_) : executable().run(streams_[client], feeds_);
      samples.push_back(seconds_since(submitted));
      progress.set(seconds > 0 ? seconds_since(start) / seconds : 1);
    } while (seconds_since(start) < seconds);
    return samples;
  };
  std::vector<std::future<std::vector<double>>> clients;
  clients.reserve(count_);
  while (clients.size() < count_)
    clients.push_back(std::async(std::launch::async, serve, clients.size()));
  std::vector<double> all;
  for (auto& client : clients) std::ranges::copy(client.get(), std::back_inserter(all));
  return all;
}

std::optional<DeviceGroupStatistics> Clients::statistics() const {
  if (!group_) return {};
  return group_->statistics();
}

}  // namespace headrace::cli
