// The overhead of streams, the pool and the ExecutionContext, beside other libraries.

#include <dlfcn.h>

#include <array>

#ifdef HEADRACE_WITH_TASKFLOW
#include <taskflow/taskflow.hpp>
#endif
#ifdef HEADRACE_WITH_TBB
#include <tbb/flow_graph.h>
#endif

#include "headrace/execution_context.hpp"
#include "runtime/job.hpp"
#include "streams/allocation_pattern.hpp"
#include "streams/rounds.hpp"

namespace {

using hr::bench::AllocationPattern;
using hr::bench::compare;
using Contenders = std::vector<hr::bench::Contender>;

#ifdef HEADRACE_WITH_TASKFLOW
tf::Executor& executor() {
  static tf::Executor instance(hr::default_context().properties().compute_units);
  return instance;
}
#endif

void ordered_tasks(const hr::Stream& stream) {
  constexpr int tasks = 200'000;
  Contenders all = {{"Headrace", [&] {
                       for (int task = 0; task < tasks; ++task) stream.enqueue([] {});
                       stream.synchronize();
                     }}};
#ifdef HEADRACE_WITH_TASKFLOW
  all.push_back({"Taskflow, silent_dependent_async chain", [] {
                   tf::AsyncTask last = executor().silent_dependent_async([] {});
                   for (int task = 1; task < tasks; ++task) {
                     last = executor().silent_dependent_async([] {}, last);
                   }
                   executor().wait_for_all();
                 }});
#endif
#ifdef HEADRACE_WITH_TBB
  all.push_back({"oneTBB, serial function_node", [] {
                   tbb::flow::graph graph;
                   tbb::flow::function_node<int> node(graph, tbb::flow::serial, [](int) {});
                   for (int task = 0; task < tasks; ++task) node.try_put(task);
                   graph.wait_for_all();
                 }});
#endif
  compare("Ordered empty tasks", tasks, all);
}

void round_trips(const hr::Stream& stream) {
  constexpr int trips = 3000;
  Contenders all = {{"Headrace", [&] {
                       for (int trip = 0; trip < trips; ++trip) {
                         stream.enqueue([] {});
                         stream.synchronize();
                       }
                     }}};
#ifdef HEADRACE_WITH_TASKFLOW
  all.push_back({"Taskflow, async().get()", [] {
                   for (int trip = 0; trip < trips; ++trip) executor().async([] {}).get();
                 }});
#endif
  compare("Submit one and wait", trips, all);
}

void allocations(const hr::Stream& stream) {
  const AllocationPattern pattern(200'000);
  std::array<hr::Buffer, AllocationPattern::slots> buffers;
  std::array<void*, AllocationPattern::slots> blocks = {};
  Contenders all = {{"Headrace", [&] {
                       for (const auto& [slot, bytes] : pattern.steps) {
                         buffers[slot] = {};
                         buffers[slot] = stream.allocate(bytes);
                       }
                     }}};
  // Linking it would replace malloc for every contender.
  if (void* const mimalloc = dlopen("libmimalloc.so.2", RTLD_NOW | RTLD_LOCAL)) {
    const auto allocate = reinterpret_cast<void* (*)(std::size_t)>(dlsym(mimalloc, "mi_malloc"));
    const auto release = reinterpret_cast<void (*)(void*)>(dlsym(mimalloc, "mi_free"));
    all.push_back({"mimalloc", [&, allocate, release] {
                     for (const auto& [slot, bytes] : pattern.steps) {
                       release(blocks[slot]);
                       blocks[slot] = allocate(bytes);
                     }
                   }});
  } else {
    std::printf("mimalloc is left out: %s\n", dlerror());
  }
  compare("Allocate and free, 4 KiB to 4 MiB", pattern.steps.size(), all);
}

void dependency_graph(const hr::Context& context) {
  constexpr std::size_t size = 20'000;
  constexpr std::size_t reach = 1000;
  std::mt19937 random(1);
  std::vector<std::array<std::size_t, 2>> needs(size);
  std::vector<std::string> names = {"0"};
  for (std::size_t index = 1; index < size; ++index) {
    names.push_back(std::to_string(index));
    for (std::size_t& need : needs[index]) need = index - 1 - random() % std::min(index, reach);
  }
  Contenders all = {{"Headrace", [&] {
                       const hr::ExecutionContext execution(context);
                       execution.execute(names[0], [](hr::OperationInfo&) {});
                       for (std::size_t index = 1; index < size; ++index) {
                         const auto [first, second] = needs[index];
                         execution.execute(names[index], [](hr::OperationInfo&) {},
                                           {.depends_on = {names[first], names[second]}});
                       }
                     }}};
#ifdef HEADRACE_WITH_TASKFLOW
  all.push_back({"Taskflow, silent_dependent_async", [&] {
                   std::vector<tf::AsyncTask> tasks(size);
                   tasks[0] = executor().silent_dependent_async([] {});
                   for (std::size_t index = 1; index < size; ++index) {
                     const auto [first, second] = needs[index];
                     tasks[index] =
                         executor().silent_dependent_async([] {}, tasks[first], tasks[second]);
                   }
                   executor().wait_for_all();
                 }});
#endif
  compare("Operations in a random graph, two dependencies each", size, all);
}

void phases(const hr::Stream& stream) {
  static constexpr std::size_t count = 100'000;
  struct EmptyPhases : hr::StreamJob, hr::TileJob {
    Start start(hr::driver::Queue* /*queue*/) override { return Start::on_workers; }
    hr::TileJob* tiles() override { return this; }
    void run_on_host(hr::driver::Queue* /*queue*/, const Compute& compute) override {
      compute(*this);
    }
    std::size_t next_phase() override { return left-- > 0 ? workers : 0; }
    void run_tile(std::size_t /*tile*/) override {}
    void finish(const hr::Status& /*status*/) noexcept override {}
    std::size_t left = count;
    std::size_t workers = hr::worker_count(hr::default_context());
  };
  const auto run = [&] {
    hr::submit_job(stream, {.job = std::make_shared<EmptyPhases>()}).done.synchronize();
  };
  compare("Phases of one empty tile for each worker", count, {{"Headrace", run}});
}

}  // namespace

// An argument picks one comparison: ordered, trips, allocations, graph or phases.
int main(int argc, char** argv) {
  const hr::Context context = hr::default_context();
  std::printf("%s, %d workers\n", context.properties().name.c_str(),
              context.properties().compute_units);
#ifndef HEADRACE_WITH_TASKFLOW
  std::printf("Taskflow is left out: configure with -DTASKFLOW_INCLUDE_DIR=...\n");
#endif
#ifndef HEADRACE_WITH_TBB
  std::printf("oneTBB is left out: it was not installed when this was configured\n");
#endif
  const hr::Stream stream = context.create_stream();
  const auto wanted = [&](std::string_view name) { return argc < 2 || name == argv[1]; };
  if (wanted("ordered")) ordered_tasks(stream);
  if (wanted("trips")) round_trips(stream);
  if (wanted("allocations")) allocations(stream);
  if (wanted("graph")) dependency_graph(context);
  if (wanted("phases")) phases(stream);
}
