#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <string>
#include <vector>

#include "headrace/headrace.h"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/test_device.hpp"

namespace headrace::test {

using test::eventually;
using test::Gate;
using test::mentions;
using ::testing::ElementsAre;

inline constexpr std::int64_t patience_ns = std::chrono::nanoseconds(test::patience).count();

/// Takes the status over.
inline ::testing::AssertionResult has_code(hr_status* status, hr_code code,
                                           std::initializer_list<std::string_view> phrases = {}) {
  const hr_code given = hr_status_code(status);
  const std::string message = hr_status_message(status);
  hr_release(status);
  if (given == code) return mentions(message, phrases);
  return ::testing::AssertionFailure()
         << "expected " << hr_code_name(code) << ", got " << hr_code_name(given) << ": " << message;
}

#define EXPECT_OK(call) EXPECT_TRUE(has_code(call, HR_OK))
#define EXPECT_CODE(call, code, ...) EXPECT_TRUE(has_code(call, code, {__VA_ARGS__}))

template <class Struct>
Struct sized(Struct value = {}) {
  value.struct_size = sizeof(Struct);
  return value;
}

template <class First, class... Rest>
struct LastOf : LastOf<Rest...> {};
template <class Last>
struct LastOf<Last> {
  using type = Last;
};

/// Each test must leave as many handles as it found.
class CTest : public ::testing::Test {
 protected:
  void TearDown() override {
    for (void* handle : owned_) EXPECT_EQ(hr_release(handle), HR_OK);
    EXPECT_TRUE(eventually([&] { return hr_live_handles() == before_; })) << hr_live_handles();
  }

  /// Calls a function whose last parameter is for its result, and gives that result.
  template <class... Parameters, class... Arguments>
  static auto ask(hr_status* (*function)(Parameters...), Arguments... arguments) {
    std::remove_pointer_t<typename LastOf<Parameters...>::type> result{};
    if constexpr (requires { result.struct_size; }) result.struct_size = sizeof(result);
    const ::testing::AssertionResult outcome = has_code(function(arguments..., &result), HR_OK);
    if (!outcome) throw std::runtime_error(outcome.message());
    return result;
  }
  template <class Handle>
  Handle* keep(Handle* handle) {
    owned_.push_back(handle);
    return handle;
  }
  /// `ask`, for a handle that is released at the end of the test.
  template <class Function, class... Arguments>
  auto make(Function function, Arguments... arguments) {
    return keep(ask(function, arguments...));
  }

  CTest() {
    context = make(hr_context_create, test_device().c_str(), nullptr);
    stream = make(hr_stream_create, context, nullptr);
  }

  static hr_status* finish(hr_future* future) {
    return hr_future_wait(future, patience_ns, nullptr);
  }
  static hr_status* drain(hr_stream* queue) {
    return hr_stream_synchronize(queue, patience_ns, nullptr);
  }
  static std::string string_in(hr_text* text) {
    const char* characters = nullptr;
    std::size_t length = 0;
    EXPECT_OK(hr_text_get(text, &characters, &length));
    return {characters, length};
  }
  template <class T>
  static std::vector<T> elements_in(hr_future* future, std::size_t per_element = 1) {
    const void* data = nullptr;
    std::size_t count = 0;
    EXPECT_OK(hr_future_elements(future, &data, &count));
    return {static_cast<const T*>(data), static_cast<const T*>(data) + count / per_element};
  }
  static std::vector<float> floats_in(hr_tensor* tensor) {
    const std::int64_t* sizes = nullptr;
    std::size_t rank = 0, count = 1;
    EXPECT_OK(hr_tensor_shape(tensor, &sizes, &rank));
    for (std::size_t axis = 0; axis < rank; ++axis) count *= sizes[axis];
    std::vector<float> values(count);
    EXPECT_OK(hr_tensor_read(tensor, values.data(), count * sizeof(float)));
    return values;
  }

  hr_tensor* list_of(const std::vector<float>& values) {
    const auto size = static_cast<std::int64_t>(values.size());
    return make(hr_tensor_create, HR_F32, &size, 1, values.data(), size * sizeof(float));
  }
  hr_value* node(hr_graph* graph, const char* op, const std::vector<hr_value*>& inputs,
                 const std::vector<hr_attribute>& attributes = {}) {
    const auto options = sized<hr_node_options>(
        {.attributes = attributes.data(), .attribute_count = attributes.size()});
    hr_value* result = nullptr;
    EXPECT_OK(hr_graph_add_node(graph, op, inputs.data(), inputs.size(), &options, &result, 1));
    return keep(result);
  }
  /// y = x + x, for a list of any length.
  hr_graph* doubler() {
    hr_graph* const graph = make(hr_graph_create);
    const std::int64_t size = HR_ANY;
    const char* const size_name = "length";
    const auto port = sized<hr_port>(
        {.name = "x", .dtype = HR_F32, .rank = 1, .sizes = &size, .size_names = &size_name});
    hr_value* const x = make(hr_graph_placeholder, graph, &port);
    EXPECT_OK(hr_graph_add_output(graph, "y", node(graph, "Add", {x, x})));
    return graph;
  }
  /// Holds the stream until the signal that this gives is raised to 1.
  hr_signal* hold(hr_stream* queue) {
    hr_signal* const go = make(hr_signal_create, "go");
    EXPECT_OK(hr_stream_wait_signal(queue, go, 1));
    return go;
  }

  hr_context* context;
  hr_stream* stream;

 private:
  std::size_t before_ = hr_live_handles();
  std::vector<void*> owned_;
};

/// What also runs on each GPU.
using COnDevice = CTest;

/// The `user` of a test's functions.
struct Calls {
  std::atomic<int> count = 0;
  std::atomic<int> cleanups = 0;
  std::atomic<hr_code> code = -1;

  static Calls& of(void* user) { return *static_cast<Calls*>(user); }
  static void callback(void* user, hr_status* status) {
    of(user).code = hr_status_code(status);
    ++of(user).count;
  }
  static hr_status* succeed(void* user) {
    ++of(user).count;
    return nullptr;
  }
  static void cleanup(void* user) { ++of(user).cleanups; }

  bool cleaned_up() const {
    return eventually([&] { return cleanups == 1; });
  }
};

}  // namespace headrace::test
