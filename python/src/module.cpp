#include "arrays.hpp"
#include "interpreter.hpp"

namespace headrace::python {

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
  module.attr("__version__") = HEADRACE_VERSION;
  bind_errors(module);
  bind_futures(module);
  bind_tensors(module);
  bind_contexts(module);
  bind_streams(module);
  bind_graphs(module);
  bind_runs(module);
  bind_session(module);
  imported("atexit", "register")(nb::cpp_function(&begin_exit));
}
