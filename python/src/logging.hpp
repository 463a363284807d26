#pragma once

#include "binding.hpp"
#include "headrace/log.hpp"

namespace headrace::python {

using PythonLogger = Hinted<"logging.Logger">;

/// Hands messages to a `logging.Logger` in order, on a host thread, so that whoever logs never
/// waits for the GIL. Empty for None.
Logger to_logger(nb::handle logger);

}  // namespace headrace::python
