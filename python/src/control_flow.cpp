// Branches and loops, whose parts the application's functions build.

#include "headrace/control_flow.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "operands.hpp"

namespace headrace::python {
namespace {

using Values = std::vector<Value>;
using PythonBranch =
    Hinted<"collections.abc.Callable[[], collections.abc.Sequence[headrace._core.Value]]">;
using PythonBody = Hinted<
    "collections.abc.Callable[[headrace._core.Value, list[headrace._core.Value]], LoopStep]">;

Branch to_branch(nb::handle function) {
  return [function] {
    return with_gil([&] {
      return returned<Values>(call(function, nb::tuple()), "a branch must return a list of values");
    });
  };
}

std::pair<Values, Values> run_loop(const std::optional<std::variant<std::int64_t, Value>>& count,
                                   const Values& initial, const PythonBody& body) {
  const auto to_operand = [](const auto& steps) { return Operand(steps); };
  const LoopResults results =
      loop(std::visit(to_operand, count.value_or(unlimited_steps)), initial,
           [&](const Value& step, const Values& states) {
             return with_gil([&] {
               return returned<LoopStep>(call(body, nb::make_tuple(Value(step), Values(states))),
                                         "a loop's body must return a LoopStep");
             });
           });
  return {results.states, results.collected};
}

}  // namespace

void bind_control_flow(Builder& ops) {
  nb::class_<LoopStep>(ops.module, "LoopStep",
                       "The states for the next step, what this one adds to the results, and one "
                       "bool that is false if it is the last.")
      .def(
          "__init__",
          [](LoopStep* self, const Values& states, const Values& collected,
             const OptionalValue& proceed) { new (self) LoopStep{states, collected, proceed}; },
          "states"_a = nb::tuple(), "collected"_a = nb::tuple(), "proceed"_a = nb::none());
  ops.def(
      "if_else",
      [](const Value& condition, const PythonBranch& if_true, const PythonBranch& if_false) {
        return if_else(condition, to_branch(if_true), to_branch(if_false));
      },
      "condition"_a, "if_true"_a, "if_false"_a,
      "Runs only the chosen branch. Each function is called once, now, to add its nodes.");
  ops.def("loop", &run_loop, "count"_a.none(), "initial"_a, "body"_a,
          "Gives the last states, and what all steps collected. body(step, states) is called once, "
          "now.");
}

}  // namespace headrace::python
