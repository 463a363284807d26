#include <fstream>

#include "c/fixture.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using CGraphs = CTest;

TEST_F(CGraphs, ALoadedModelDescribesItsPorts) {
  const char* const path = HEADRACE_SOURCE_DIR "/demo/digits.onnx";
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  hr_graph* const graph = make(hr_graph_load_onnx_bytes, bytes.data(), bytes.size(), nullptr);
  hr_ports* const inputs = make(hr_graph_inputs, graph);
  EXPECT_EQ(ask(hr_ports_count, inputs), 1);
  const hr_port pixels = ask(hr_ports_at, inputs, 0);
  EXPECT_STREQ(pixels.name, "pixels");
  ASSERT_EQ(pixels.rank, 4);
  EXPECT_EQ(pixels.sizes[0], HR_ANY);
  EXPECT_STREQ(pixels.size_names[0], "batch");
  EXPECT_EQ(pixels.size_names[1], nullptr);

  const std::int64_t batch = 3;
  const auto fixed =
      sized<hr_onnx_options>({.size_names = pixels.size_names, .sizes = &batch, .size_count = 1});
  hr_executable* const model = make(hr_executable_load_onnx, path, context, &fixed, nullptr);
  EXPECT_EQ(ask(hr_ports_at, make(hr_executable_inputs, model), 0).sizes[0], 3);
  EXPECT_STREQ(ask(hr_ports_at, make(hr_executable_outputs, model), 0).name, "scores");
  EXPECT_EQ(ask(hr_ports_at, make(hr_graph_outputs, graph), 0).sizes[1], 10);

  hr_graph* refused = nullptr;
  EXPECT_CODE(hr_graph_load_onnx("absent.onnx", nullptr, &refused), HR_NOT_FOUND, "absent.onnx");
  EXPECT_CODE(hr_graph_load_onnx_bytes(bytes.data(), 100, nullptr, &refused), HR_INVALID_ARGUMENT);
}

TEST_F(CGraphs, NodesTakeAttributesAndLeftOutInputsAndGiveSeveralOutputs) {
  hr_graph* const graph = make(hr_graph_create);
  const std::int64_t two = 2, axes[] = {0};
  const double alpha = 0.5, listed[] = {-4, 8};
  hr_value* const first =
      node(graph, "Constant", {}, {{"value", HR_ATTRIBUTE_TENSOR, list_of({-2, 1})}});
  hr_value* const second =
      node(graph, "Constant", {}, {{"value_floats", HR_ATTRIBUTE_FLOATS, listed, 2}});
  hr_value* x = node(graph, "Concat", {first, second}, {{"axis", HR_ATTRIBUTE_INT, axes}});
  x = node(graph, "LeakyRelu", {x}, {{"alpha", HR_ATTRIBUTE_FLOAT, &alpha}});
  x = node(graph, "Transpose", {x}, {{"perm", HR_ATTRIBUTE_INTS, axes, 1}});
  x = node(graph, "Einsum", {x}, {{"equation", HR_ATTRIBUTE_STRING, "i->i"}});
  x = node(graph, "Clip", {x, nullptr, make(hr_graph_constant, graph, list_of({5}))});
  EXPECT_OK(hr_value_set_name(x, "clipped"));
  EXPECT_STREQ(ask(hr_ports_at, make(hr_value_describe, x), 0).name, "clipped");
  const hr_attribute parts{"num_outputs", HR_ATTRIBUTE_INT, &two};
  EXPECT_OK(hr_graph_add_node(graph, "Identity", &x, 1, nullptr, &x, 1));
  keep(x);
  const auto options = sized<hr_node_options>({.attributes = &parts, .attribute_count = 1});
  hr_value* halves[2];
  EXPECT_OK(hr_graph_add_node(graph, "Split", &x, 1, &options, halves, 2));
  for (hr_value* half : halves) keep(half);

  const auto targets = sized<hr_targets>({.values = halves, .value_count = 2});
  hr_results* const results = make(hr_graph_run, graph, stream, nullptr, 0, &targets, nullptr);
  EXPECT_EQ(ask(hr_results_count, results), 2);
  EXPECT_THAT(floats_in(make(hr_results_at, results, 0)), ElementsAre(-1, 1));
  EXPECT_THAT(floats_in(make(hr_results_at, results, 1)), ElementsAre(-2, 5));

  hr_value* const unequal[] = {x, first};
  EXPECT_CODE(hr_graph_add_node(graph, "Add", unequal, 2, nullptr, halves, 1), HR_INVALID_ARGUMENT,
              "[4]", "[2]");
  EXPECT_EQ(halves[0], nullptr);
}

TEST_F(COnDevice, EveryFormOfRunGivesTheSameResult) {
  hr_graph* const graph = doubler();
  hr_value* const y = make(hr_graph_find, graph, "y");
  const auto targets = sized<hr_targets>({.values = &y, .value_count = 1});
  const auto plain = sized<hr_compile_options>({.no_optimize = 1});
  hr_executable* const model = make(hr_graph_compile, graph, context, &targets, &plain);
  const std::int64_t size = 2;
  const hr_input_shape shape{"x", &size, 1};
  EXPECT_OK(hr_executable_prepare(model, &shape, 1));
  const hr_binding feed{.value = make(hr_graph_find, graph, "x"), .tensor = list_of({1, 2})};

  for (hr_stream* const on : {stream, static_cast<hr_stream*>(nullptr)}) {
    const auto fresh = [&] { return make(hr_tensor_empty, stream, HR_F32, &size, 1); };
    const hr_binding into[] = {{.name = "y", .tensor = fresh()}, {.value = y, .tensor = fresh()}};
    for (hr_future* const run :
         {make(hr_executable_run_async, model, on, &feed, 1, nullptr),
          make(hr_executable_run_async_into, model, on, &feed, 1, &into[0], 1, nullptr),
          make(hr_graph_run_async, graph, on, &feed, 1, &targets, nullptr),
          make(hr_graph_run_async_into, graph, on, &feed, 1, &into[1], 1, nullptr, 0, nullptr)}) {
      EXPECT_OK(finish(run));
      EXPECT_EQ(ask(hr_event_finished, make(hr_run_event, run)), 1);
      EXPECT_THAT(floats_in(make(hr_results_at, make(hr_run_results, run), 0)), ElementsAre(2, 4));
    }
    for (const hr_binding& filled : into) EXPECT_THAT(floats_in(filled.tensor), ElementsAre(2, 4));
    for (hr_results* const results : {make(hr_executable_run, model, on, &feed, 1, nullptr),
                                      make(hr_graph_run, graph, on, &feed, 1, &targets, nullptr)}) {
      EXPECT_THAT(floats_in(make(hr_results_find, results, "y")), ElementsAre(2, 4));
    }
  }
}

TEST_F(COnDevice, ResultsFeedALaterRunBeforeTheyAreComputed) {
  hr_executable* const model = make(hr_graph_compile, doubler(), context, nullptr, nullptr);
  hr_signal* const turn = make(hr_signal_create, "turn");
  const hr_signal_point before{turn, 1}, after{turn, 2};
  const auto ordered = sized<hr_run_options>(
      {.waits = &before, .wait_count = 1, .signals = &after, .signal_count = 1});
  hr_binding feed{.name = "x", .tensor = list_of({3})};
  hr_future* const first = make(hr_executable_run_async, model, stream, &feed, 1, &ordered);
  feed.tensor = make(hr_results_find, make(hr_run_results, first), "y");
  EXPECT_EQ(ask(hr_tensor_wait, feed.tensor, 0), 0);

  struct Seen {
    std::vector<std::string> calls;
    hr_results* results = nullptr;
  } seen;
  const auto completed = [](void* user, hr_results* results, hr_status* status) {
    static_cast<Seen*>(user)->calls.emplace_back(hr_code_name(hr_status_code(status)));
    hr_retain(static_cast<Seen*>(user)->results = results);
  };
  const auto scheduled = [](void* user, hr_results*, hr_status*) {
    static_cast<Seen*>(user)->calls.emplace_back("scheduled");
  };
  const auto handled =
      sized<hr_run_options>({.on_completed = completed, .user = &seen, .on_scheduled = scheduled});
  hr_stream* const other = make(hr_stream_create, context, nullptr);
  hr_future* const second = make(hr_executable_run_async, model, other, &feed, 1, &handled);
  EXPECT_OK(hr_signal_raise(turn, 1));
  EXPECT_OK(finish(second));
  EXPECT_THAT(seen.calls, ElementsAre("scheduled", "ok"));
  EXPECT_THAT(floats_in(make(hr_results_at, keep(seen.results), 0)), ElementsAre(12));
  EXPECT_OK(hr_signal_wait(turn, 2, patience_ns, nullptr));
}

TEST_F(CGraphs, ARunEndsByCancellingByItsTokenOrByItsDeadline) {
  hr_executable* const model = make(hr_graph_compile, doubler(), context, nullptr, nullptr);
  const hr_binding feed{.name = "x", .tensor = list_of({3})};
  hr_signal* const go = hold(stream);
  const auto stoppable = sized<hr_run_options>({.stop_token = make(hr_stop_token_create)});
  const auto hurried = sized<hr_run_options>({.name = "hurried", .deadline_ns = 1});
  hr_future* const cancelled = make(hr_executable_run_async, model, stream, &feed, 1, nullptr);
  hr_future* const stopped = make(hr_executable_run_async, model, stream, &feed, 1, &stoppable);
  EXPECT_CODE(finish(make(hr_executable_run_async, model, stream, &feed, 1, &hurried)), HR_TIMEOUT,
              "hurried");
  EXPECT_OK(hr_future_cancel(cancelled));
  EXPECT_CODE(finish(cancelled), HR_CANCELLED);
  EXPECT_OK(hr_stop_token_request(stoppable.stop_token));
  EXPECT_CODE(finish(stopped), HR_CANCELLED);
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_OK(drain(stream));

  hr_tensor* const poisoned = make(hr_results_at, make(hr_run_results, stopped), 0);
  float value = 0;
  EXPECT_CODE(hr_tensor_read(poisoned, &value, sizeof(value)), HR_CANCELLED);
  EXPECT_OK(hr_tensor_clear_error(poisoned));
  EXPECT_OK(hr_tensor_wait(poisoned, 0, nullptr));
  const auto blocking = sized<hr_run_options>({.wait_until_completed = 1});
  EXPECT_EQ(ask(hr_future_ready, make(hr_executable_run_async, model, stream, &feed, 1, &blocking)),
            1);
}

TEST_F(CGraphs, ABlockingRunInItsStreamsOwnHostWorkIsRefusedAndNeverCallsBack) {
  hr_executable* const model = make(hr_graph_compile, doubler(), context, nullptr, nullptr);
  const hr_binding feed{.name = "x", .tensor = list_of({3})};
  Calls calls;
  const auto completed = [](void* user, hr_results*, hr_status* status) {
    Calls::callback(user, status);
  };
  auto options = sized<hr_run_options>({.on_completed = completed, .user = &calls});
  std::function<void()> work = [&] {
    hr_results* results = nullptr;
    hr_future* run = nullptr;
    EXPECT_CODE(hr_executable_run(model, stream, &feed, 1, &options, &results), HR_DEADLOCK);
    options.wait_until_completed = 1;
    EXPECT_CODE(hr_executable_run_async(model, stream, &feed, 1, &options, &run), HR_DEADLOCK);
    EXPECT_EQ(ask(hr_stream_get_info, stream).pending, 1);
  };
  const auto invoke = [](void* user, hr_status*) { (*static_cast<decltype(work)*>(user))(); };
  EXPECT_OK(hr_stream_callback(stream, invoke, &work));
  EXPECT_OK(drain(stream));
  EXPECT_EQ(calls.count, 0);
}

TEST_F(CGraphs, WrongFeedsFailAtTheCall) {
  hr_graph* const graph = doubler();
  hr_executable* const model = make(hr_graph_compile, graph, context, nullptr, nullptr);
  hr_future* run = nullptr;
  hr_binding feed{.name = "x", .value = make(hr_graph_find, graph, "x"), .tensor = list_of({1})};
  EXPECT_CODE(hr_executable_run_async(model, stream, &feed, 1, nullptr, &run), HR_INVALID_ARGUMENT,
              "either a name or a value");
  EXPECT_CODE(hr_executable_run_async(model, stream, nullptr, 1, nullptr, &run),
              HR_INVALID_ARGUMENT, "null");
  const std::int32_t number = 1;
  const std::int64_t size = 1;
  feed = {.name = "x", .tensor = make(hr_tensor_create, HR_I32, &size, 1, &number, sizeof(number))};
  EXPECT_CODE(hr_executable_run_async(model, stream, &feed, 1, nullptr, &run), HR_INVALID_ARGUMENT,
              "f32", "i32");
  hr_tensor* tensor = nullptr;
  EXPECT_CODE(hr_tensor_create(HR_I32, &size, 1, &number, 4000, &tensor), HR_INVALID_ARGUMENT,
              "i32 [1] takes 4 bytes, got 4000");
  char too_small = 0;
  EXPECT_CODE(hr_tensor_read(feed.tensor, &too_small, 1), HR_INVALID_ARGUMENT, "takes 4 bytes");
}

TEST_F(CGraphs, AVariableFollowsItsGradientAndIsSavedUnderAnyPath) {
  hr_graph* const graph = make(hr_graph_create);
  hr_value* const w = make(hr_graph_variable, graph, "w", list_of({1, 3}));
  hr_value* const slope = make(hr_value_gradients, node(graph, "Mul", {w, w}), &w, 1);
  hr_assignment* const step = make(hr_graph_assign, graph, w, node(graph, "Sub", {w, slope}));
  const auto targets = sized<hr_targets>({.assignments = &step, .assignment_count = 1});
  make(hr_graph_run_async, graph, stream, nullptr, 0, &targets, nullptr);
  hr_tensor* const stepped = make(hr_graph_read_variable, graph, w);
  EXPECT_THAT(floats_in(stepped), ElementsAre(-1, -3));

  const ScratchFolder folder;
  EXPECT_OK(hr_graph_save_variables(graph, text_of(folder / "w.npz").c_str(), HR_FOREVER));
  EXPECT_TRUE(exists(folder / "w.npz"));
  EXPECT_OK(hr_graph_write_variable(graph, w, list_of({0, 0})));
  EXPECT_THAT(floats_in(make(hr_graph_read_variable, graph, w)), ElementsAre(0, 0));
  EXPECT_OK(hr_graph_load_variables(graph, text_of(folder / "w.npz").c_str()));
  EXPECT_THAT(floats_in(make(hr_graph_read_variable, graph, w)), ElementsAre(-1, -3));
  EXPECT_OK(hr_tensor_save(stepped, text_of(folder / "w.npy").c_str()));
  EXPECT_THAT(floats_in(make(hr_tensor_load, text_of(folder / "w.npy").c_str())),
              ElementsAre(-1, -3));
}

}  // namespace
}  // namespace headrace::test
