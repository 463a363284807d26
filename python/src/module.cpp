#include "arrays.hpp"
#include "interpreter.hpp"

namespace headrace::python {

void bind_errors(nb::module_& module);
void bind_futures(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_contexts(nb::module_& module);
void bind_gpus(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_groups(nb::module_& module);
void bind_language_models(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_training(nb::module_& module);
void bind_session(nb::module_& module);
void bind_logging(nb::module_& module);
void bind_monitor(nb::module_& module);
void bind_execution(nb::module_& module);

nb::object imported(const char* module, const char* name) {
  // Importing is slow even for a module that is loaded, and refused while the interpreter exits.
  const nb::object loaded = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), module));
  return (loaded ? loaded : nb::module_::import_(module)).attr(name);
}

}  // namespace headrace::python

NB_MODULE(_core, module) {
  using namespace headrace::python;
  // Work that is in flight at exit keeps its objects, by design.
  nb::set_leak_warnings(false);
  import_numpy();
  module.attr("version") = HEADRACE_VERSION;
  bind_errors(module);
  bind_futures(module);
  bind_tensors(module);
  bind_contexts(module);
  bind_gpus(module);
  bind_streams(module);
  bind_graphs(module);
  bind_runs(module);
  bind_groups(module);
  bind_language_models(module);
  bind_ops(module);
  bind_training(module);
  bind_session(module);
  bind_logging(module);
  bind_monitor(module);
  bind_execution(module);
  imported("atexit", "register")(nb::cpp_function(&begin_exit));
}
