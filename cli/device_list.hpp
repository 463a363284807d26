#pragma once

// What `--device` names.

#include <string>
#include <vector>

#include "commands.hpp"
#include "headrace/context.hpp"

namespace headrace::cli {

/// The items of the comma-separated list, as they were written.
std::vector<std::string> device_names(const DeviceArguments& arguments);

/// A context for each of those. `cpu@0-3+6` is a CPU device of its own, on cores 0 to 3 and 6.
std::vector<Context> open_contexts(const DeviceArguments& arguments);

}  // namespace headrace::cli
