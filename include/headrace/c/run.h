// Compiling and running graphs. A run is a future. Wrong feeds fail at the call and queue nothing.
// Wherever a run takes a stream, null means the default stream.

#ifndef HEADRACE_C_RUN_H
#define HEADRACE_C_RUN_H

#include "headrace/c/core.h"
#include "headrace/c/graph.h"

HR_BEGIN

typedef struct hr_executable hr_executable;
typedef struct hr_results hr_results;

/// The arithmetic that f32 products may use where the device gains from it. Sums stay f32.
typedef int32_t hr_precision;
enum {
  HR_PRECISION_FULL = 0,
  HR_PRECISION_TF32 = 1,
  HR_PRECISION_F16 = 2,
  HR_PRECISION_BF16 = 3,
  HR_PRECISION_INT8 = 4
};

/// What a run computes: these values, and these assignments.
typedef struct hr_targets {
  size_t struct_size;
  hr_value* const* values;
  size_t value_count;
  hr_assignment* const* assignments;
  size_t assignment_count;
} hr_targets;

typedef struct hr_compile_options {
  size_t struct_size;
  hr_precision precision;
  int32_t no_optimize;     ///< Runs each node as it is written.
  int32_t no_replay;       ///< CUDA: never replays a plan as a CUDA graph.
  int32_t no_tune;         ///< GPU: chooses kernels without timing them.
  size_t plan_cache_size;  ///< How many sets of input shapes keep their plans; by default 256.
} hr_compile_options;

/// Null `targets` are the graph's named outputs. The executable shares the graph's variables.
HR_API HR_OWN hr_status* hr_graph_compile(hr_graph* graph, hr_context* context,
                                          const hr_targets* targets,
                                          const hr_compile_options* options,
                                          HR_OWN hr_executable** executable);
/// Loads and compiles a model, with about half the peak memory that the two calls would take.
HR_API HR_OWN hr_status* hr_executable_load_onnx(const char* path, hr_context* context,
                                                 const hr_onnx_options* load_options,
                                                 const hr_compile_options* compile_options,
                                                 HR_OWN hr_executable** executable);
HR_API HR_OWN hr_status* hr_executable_inputs(hr_executable* executable, HR_OWN hr_ports** inputs);
HR_API HR_OWN hr_status* hr_executable_outputs(hr_executable* executable,
                                               HR_OWN hr_ports** outputs);

typedef struct hr_input_shape {
  const char* name;
  const int64_t* sizes;
  size_t rank;
} hr_input_shape;

/// Plans for these shapes now, so that the first such run need not. On a GPU it also builds the
/// kernels and uploads the weights. Inputs of a fixed shape may be left out.
HR_API HR_OWN hr_status* hr_executable_prepare(hr_executable* executable,
                                               const hr_input_shape* shapes, size_t count);

/// A tensor for a value, which is given by exactly one of `name` and `value`. The run keeps the
/// tensor alive and does not copy it, so leave its elements unchanged until the run has ended.
typedef struct hr_binding {
  const char* name;
  hr_value* value;
  hr_tensor* tensor;
} hr_binding;

typedef struct hr_signal_point {
  hr_signal* signal;
  uint64_t value;
} hr_signal_point;

/// Called once, on a host thread, whatever the outcome of a run that was queued. Both handles are
/// borrowed. The run's future is ready only after the handler returns, so it must not wait for it.
typedef void (*hr_run_handler)(void* user, hr_results* results, hr_status* status);

typedef struct hr_run_options {
  size_t struct_size;
  hr_run_handler on_completed;
  void* user;                   ///< For both handlers. `on_completed` is the last to get it.
  hr_run_handler on_scheduled;  ///< When the run starts, or with the reason why it never will.
  const char* name;             ///< Of a kind of request: the monitor gives latencies by name.
  int64_t deadline_ns;          ///< From the call. A later run fails with `HR_TIMEOUT`.
  hr_stop_token* stop_token;
  const hr_signal_point* waits;  ///< The run waits until each signal is at least its value.
  size_t wait_count;
  const hr_signal_point* signals;  ///< These rise when it ends, also after a failure.
  size_t signal_count;
  int32_t wait_until_completed;  ///< The call returns only when the future is ready.
  int32_t caller_waits;          ///< The calling thread may compute a very short run itself.
} hr_run_options;

/// Queues a run. Releasing its future neither waits nor cancels.
HR_API HR_OWN hr_status* hr_executable_run_async(hr_executable* executable, hr_stream* stream,
                                                 const hr_binding* feeds, size_t feed_count,
                                                 const hr_run_options* options,
                                                 HR_OWN hr_future** run);
/// Fills your tensors, after earlier runs that use them. Outputs that you leave out get new ones.
HR_API HR_OWN hr_status* hr_executable_run_async_into(hr_executable* executable, hr_stream* stream,
                                                      const hr_binding* feeds, size_t feed_count,
                                                      const hr_binding* outputs,
                                                      size_t output_count,
                                                      const hr_run_options* options,
                                                      HR_OWN hr_future** run);
/// Blocks until the run ends, and returns its failure.
HR_API HR_OWN hr_status* hr_executable_run(hr_executable* executable, hr_stream* stream,
                                           const hr_binding* feeds, size_t feed_count,
                                           const hr_run_options* options,
                                           HR_OWN hr_results** results);

/// The same three on a graph, which compiles each set of targets at its first run.
HR_API HR_OWN hr_status* hr_graph_run_async(hr_graph* graph, hr_stream* stream,
                                            const hr_binding* feeds, size_t feed_count,
                                            const hr_targets* targets,
                                            const hr_run_options* options, HR_OWN hr_future** run);
/// The values of `outputs` are the targets, with the assignments.
HR_API HR_OWN hr_status* hr_graph_run_async_into(
    hr_graph* graph, hr_stream* stream, const hr_binding* feeds, size_t feed_count,
    const hr_binding* outputs, size_t output_count, hr_assignment* const* assignments,
    size_t assignment_count, const hr_run_options* options, HR_OWN hr_future** run);
HR_API HR_OWN hr_status* hr_graph_run(hr_graph* graph, hr_stream* stream, const hr_binding* feeds,
                                      size_t feed_count, const hr_targets* targets,
                                      const hr_run_options* options, HR_OWN hr_results** results);

/// The results at once, before they are computed. They may feed later runs on any stream with no
/// wait on the host.
HR_API HR_OWN hr_status* hr_run_results(hr_future* run, HR_OWN hr_results** results);
/// The end of the run in its stream, which carries its failure.
HR_API HR_OWN hr_status* hr_run_event(hr_future* run, HR_OWN hr_event** event);

HR_API HR_OWN hr_status* hr_results_count(hr_results* results, size_t* count);
/// In the order of the outputs or targets. The tensors outlive the results.
HR_API HR_OWN hr_status* hr_results_at(hr_results* results, size_t index,
                                       HR_OWN hr_tensor** tensor);
HR_API HR_OWN hr_status* hr_results_find(hr_results* results, const char* name,
                                         HR_OWN hr_tensor** tensor);

HR_END

#endif
