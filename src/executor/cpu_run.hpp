#pragma once

#include "executor/run_control.hpp"
#include "executor/run_stages.hpp"

namespace headrace::detail {

/// The job that runs the plans on the compute workers.
std::shared_ptr<StreamJob> make_cpu_run(RunBindings bindings, std::shared_ptr<RunControl> control);

}  // namespace headrace::detail
