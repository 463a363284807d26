// Gradients, optimisers, and files of variables.

#include <nanobind/stl/filesystem.h>

#include "headrace/checkpoint.hpp"
#include "headrace/gradients.hpp"
#include "headrace/optimizers.hpp"
#include "operands.hpp"

namespace headrace::python {

void bind_training(nb::module_& module) {
  using Values = std::vector<Value>;
  Builder functions{module};
  functions.def("gradients", &gradients, "loss"_a, "values"_a,
                "Adds nodes for the gradient of the loss by each value.");

  const SgdOptions plain;
  functions.def(
      "sgd",
      [](const Values& variables, const Values& slopes, const Operand& rate, double momentum,
         bool nesterov, double weight_decay, const std::string& name) {
        return sgd(variables, slopes, rate, {momentum, nesterov, weight_decay, name});
      },
      "variables"_a, "gradients"_a, "learning_rate"_a, nb::kw_only(), "momentum"_a = plain.momentum,
      "nesterov"_a = plain.nesterov, "weight_decay"_a = plain.weight_decay, "name"_a = plain.name,
      "The assignments of one step, to be the operations of a run.");
  const AdamOptions usual;
  functions.def(
      "adam",
      [](const Values& variables, const Values& slopes, const Operand& rate, double beta1,
         double beta2, double epsilon, double weight_decay, const std::string& name) {
        return adam(variables, slopes, rate, {beta1, beta2, epsilon, weight_decay, name});
      },
      "variables"_a, "gradients"_a, "learning_rate"_a, nb::kw_only(), "beta1"_a = usual.beta1,
      "beta2"_a = usual.beta2, "epsilon"_a = usual.epsilon, "weight_decay"_a = usual.weight_decay,
      "name"_a = usual.name, "The same for Adam. Its weight decay is that of AdamW.");

  functions.def("save_variables", &save_variables, "graph"_a, "path"_a, "variables"_a = nb::tuple(),
                "timeout"_a = nb::none(),
                "Writes them, by default all, to an .npz file that appears whole or not at all.");
  functions.def("load_variables", &load_variables, "graph"_a, "path"_a, "variables"_a = nb::tuple(),
                "Reads them, by default all. If one is missing or does not fit, none changes.");
}

}  // namespace headrace::python
