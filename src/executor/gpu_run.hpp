#pragma once

#include "executor/run_control.hpp"
#include "executor/run_stages.hpp"

namespace headrace::detail {

/// The job that gives the plans to a GPU's queue. `arena` is the job's scratch, for the first plan;
/// it has no memory if that plan is not known yet.
std::shared_ptr<StreamJob> make_gpu_run(RunBindings bindings, std::shared_ptr<RunControl> control,
                                        const driver::Region& arena);

}  // namespace headrace::detail
