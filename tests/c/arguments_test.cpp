// Wrong arguments, for every function of symbols.txt.

#include <array>
#include <deque>
#include <tuple>

#include "c/fixture.hpp"
#include "io/tiny_decoder.hpp"

namespace headrace::test {
namespace {

template <class T, class Tuple>
constexpr bool is_among = false;
template <class T, class... All>
constexpr bool is_among<T, std::tuple<All...>> = (std::is_same_v<T, All> || ...);

template <class Function>
struct DoesNothing;
template <class Result, class... Parameters>
struct DoesNothing<Result (*)(Parameters...)> {
  static Result call(Parameters...) { return Result(); }
};

enum class Role { number, handle, optional_handle, text, result, other };

/// One parameter of a function. Each is a pointer or an integer.
struct Parameter {
  Role role;
  std::uintptr_t fitting;
};

struct CFunction {
  std::string name;
  std::vector<Parameter> parameters;
  std::function<hr_status*(const std::vector<std::uintptr_t>&)> call;

  /// Whether it gives that error for one wrong argument among fitting ones.
  bool refuses(std::size_t position, const void* argument, std::string_view phrase) const {
    // A count must be 0 here, and a width 4.
    for (const std::uintptr_t number : {0, 4}) {
      std::vector<std::uintptr_t> arguments;
      arguments.reserve(parameters.size());
      for (const Parameter& each : parameters)
        arguments.push_back(each.role == Role::number ? number : each.fitting);
      arguments[position] = reinterpret_cast<std::uintptr_t>(argument);
      if (has_code(call(arguments), HR_INVALID_ARGUMENT, {name + ": ", phrase})) return true;
    }
    return false;
  }
};

class CArguments : public CTest {
 protected:
  using Handles =
      std::tuple<hr_context*, hr_stream*, hr_buffer*, hr_event*, hr_signal*, hr_future*,
                 hr_promise*, hr_stop_token*, hr_tensor*, hr_text*, hr_devices*, hr_kernel*,
                 hr_graph*, hr_value*, hr_ports*, hr_executable*, hr_results*, hr_execution*,
                 hr_monitor*, hr_span*, hr_report*, hr_language_model*, hr_sequence*,
                 hr_generation*, hr_loop*, hr_status*>;

  CArguments() {
    const auto add = [&]<class Handle>(Handle handle) { return std::get<Handle>(live_) = handle; };
    add(context);
    add(stream);
    add(make(hr_pool_allocate, stream, 64));
    add(make(hr_event_future, add(make(hr_stream_record, stream, 1))));
    add(make(hr_signal_create, "signal"));
    add(make(hr_promise_create));
    add(make(hr_loop_create));
    add(make(hr_stop_token_create));
    add(make(hr_context_describe_stalls, context));
    add(make(hr_devices_list));
    const auto source = sized<hr_kernel_source>({.cpu = DoesNothing<hr_cpu_kernel>::call});
    add(make(hr_kernel_create, "idle", &source));
    hr_graph* const graph = add(doubler());
    add(make(hr_value_describe, add(make(hr_graph_find, graph, "x"))));
    const hr_binding feed{.name = "x", .tensor = add(list_of({1}))};
    hr_executable* const model = add(make(hr_graph_compile, graph, context, nullptr, nullptr));
    add(make(hr_executable_run, model, stream, &feed, 1, nullptr));
    add(make(hr_execution_create, context, nullptr));
    const auto quick = sized<hr_monitor_options>({.no_calibration = 1});
    hr_monitor* const monitor = add(make(hr_monitor_create, &quick));
    EXPECT_OK(hr_monitor_add_device(monitor, context));
    add(make(hr_monitor_start_span, monitor, "span", context, nullptr));
    add(make(hr_monitor_analyze, monitor, HR_FOREVER));
    const ScratchFolder folder;
    const TinyDecoder files(folder);
    hr_language_model* const decoder =
        add(make(hr_language_model_load, text_of(folder.path()).c_str(), context, nullptr));
    hr_sequence* const sequence = add(make(hr_sequence_create, decoder, nullptr));
    const std::int64_t token = 1;
    make(hr_sequence_append, sequence, &token, 1, 0);
    const auto one = sized<hr_generation_options>({.max_tokens = 1});
    hr_generation* const reply = add(make(hr_sequence_generate, sequence, &one));
    EXPECT_OK(finish(make(hr_generation_next, reply)));
    add(keep(hr_status_create(HR_INTERNAL, "a failure")));

#define EACH(function) describe(#function, function);
#include "symbols.inc"
#undef EACH
  }

  std::vector<CFunction> functions;

 private:
  template <class T>
  Parameter parameter() {
    using Pointee = std::remove_pointer_t<T>;
    [[maybe_unused]] const auto bits = [](auto pointer) {
      return reinterpret_cast<std::uintptr_t>(pointer);
    };
    if constexpr (!std::is_pointer_v<T>) {
      return {Role::number, 0};
    } else if constexpr (is_among<T, Handles>) {
      constexpr bool optional = is_among<T, std::tuple<hr_stream*, hr_stop_token*, hr_status*>>;
      return {optional ? Role::optional_handle : Role::handle, bits(std::get<T>(live_))};
    } else if constexpr (std::is_function_v<Pointee>) {
      return {Role::other, bits(DoesNothing<T>::call)};
    } else if constexpr (std::is_same_v<T, const char*>) {
      return {Role::text, bits("x")};
    } else {
      std::array<std::size_t, 64>& memory = scratch_.emplace_back();
      constexpr bool is_sized = requires(T pointer) { pointer->struct_size; };
      if constexpr (is_sized) memory[0] = sizeof(Pointee);
      const bool is_result = !std::is_const_v<Pointee> && (is_sized || std::is_pointer_v<Pointee>);
      return {is_result ? Role::result : Role::other, bits(memory.data())};
    }
  }

  template <class T>
  static T from_bits(std::uintptr_t bits) {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(bits);
    } else {
      return static_cast<T>(bits);
    }
  }

  template <class Result, class... Parameters>
  void describe(const char* name, Result (*function)(Parameters...)) {
    if constexpr (std::is_same_v<Result, hr_status*>) {
      const auto call = [function](const std::vector<std::uintptr_t>& arguments) {
        return [&]<std::size_t... At>(std::index_sequence<At...>) {
          return function(from_bits<Parameters>(arguments[At])...);
        }(std::index_sequence_for<Parameters...>());
      };
      functions.push_back({name, {parameter<Parameters>()...}, call});
    }
  }

  Handles live_;
  std::deque<std::array<std::size_t, 64>> scratch_;
};

TEST_F(CArguments, EveryFunctionRefusesNullForEverything) {
  ASSERT_GT(functions.size(), 100);
  for (const CFunction& function : functions) {
    // No logger is what there is at first.
    if (function.name == "hr_set_logger") continue;
    const std::vector<std::uintptr_t> nulls(function.parameters.size());
    EXPECT_CODE(function.call(nulls), HR_INVALID_ARGUMENT, function.name + ": ");
  }
}

TEST_F(CArguments, EachHandleIsRefusedIfItIsReleasedOfAnotherTypeOrNoHandle) {
  hr_signal* const released = ask(hr_signal_create, nullptr);
  EXPECT_EQ(hr_release(released), HR_OK);
  hr_graph* const graph = make(hr_graph_create);
  hr_value* const variable = make(hr_graph_variable, graph, "w", list_of({1}));
  // No function takes one of these by itself.
  const hr_assignment* const other_type = make(hr_graph_assign, graph, variable, variable);
  const int no_handle = 0;
  for (const CFunction& function : functions) {
    for (std::size_t position = 0; position < function.parameters.size(); ++position) {
      const Role role = function.parameters[position].role;
      if (role != Role::handle && role != Role::optional_handle) continue;
      EXPECT_TRUE(function.refuses(position, released, "got a handle that was released") &&
                  function.refuses(position, other_type, "got an hr_assignment") &&
                  function.refuses(position, &no_handle, "something that is no handle"))
          << function.name << ", argument " << position;
    }
  }
}

TEST_F(CArguments, EachHandleTextAndResultIsRefusedIfItAloneIsNull) {
  for (const CFunction& function : functions) {
    for (std::size_t position = 0; position < function.parameters.size(); ++position) {
      const Role role = function.parameters[position].role;
      const bool required = role == Role::handle || role == Role::result ||
                            (role == Role::text && function.name != "hr_signal_create") ||
                            (role == Role::optional_handle && position == 0);
      EXPECT_TRUE(!required || function.refuses(position, nullptr, "null"))
          << function.name << ", argument " << position;
    }
  }
}

}  // namespace
}  // namespace headrace::test
