// Loading and building graphs. A value is a symbolic tensor, and keeps its graph alive.

#ifndef HEADRACE_C_GRAPH_H
#define HEADRACE_C_GRAPH_H

#include "headrace/c/core.h"
#include "headrace/c/tensor.h"

HR_BEGIN

typedef struct hr_graph hr_graph;
typedef struct hr_value hr_value;
typedef struct hr_assignment hr_assignment;
typedef struct hr_ports hr_ports;

typedef struct hr_onnx_options {
  size_t struct_size;
  size_t threads;  ///< The most that read the weights.
  /// Fixes the inputs' free sizes that have these names to the numbers in `sizes`.
  const char* const* size_names;
  const int64_t* sizes;
  size_t size_count;
} hr_onnx_options;

HR_API HR_OWN hr_status* hr_graph_create(HR_OWN hr_graph** graph);
/// Reads a model and its external data, and then no longer needs the files. One that Headrace
/// cannot run gives `HR_UNSUPPORTED`, with all that is missing.
HR_API HR_OWN hr_status* hr_graph_load_onnx(const char* path, const hr_onnx_options* options,
                                            HR_OWN hr_graph** graph);
/// The same, for a model in memory, which is not needed after the call.
HR_API HR_OWN hr_status* hr_graph_load_onnx_bytes(const void* data, size_t bytes,
                                                  const hr_onnx_options* options,
                                                  HR_OWN hr_graph** graph);

/// A size or a rank that is known only when the graph runs.
enum { HR_ANY = -1 };

/// An input, an output or a value.
typedef struct hr_port {
  size_t struct_size;
  const char* name;
  hr_dtype dtype;
  int32_t rank;          ///< Or `HR_ANY`.
  const int64_t* sizes;  ///< Each a number or `HR_ANY`.
  /// The name of each size that is `HR_ANY`, or null if it has none. When you describe a
  /// placeholder, the array may be null too, and sizes of one name must be equal in a run.
  const char* const* size_names;
} hr_port;

HR_API HR_OWN hr_status* hr_graph_inputs(hr_graph* graph, HR_OWN hr_ports** inputs);
HR_API HR_OWN hr_status* hr_graph_outputs(hr_graph* graph, HR_OWN hr_ports** outputs);
/// A list of one port.
HR_API HR_OWN hr_status* hr_value_describe(hr_value* value, HR_OWN hr_ports** description);
HR_API HR_OWN hr_status* hr_ports_count(hr_ports* ports, size_t* count);
/// The port's strings and arrays live as long as the list.
HR_API HR_OWN hr_status* hr_ports_at(hr_ports* ports, size_t index, hr_port* port);

/// An input that each run feeds.
HR_API HR_OWN hr_status* hr_graph_placeholder(hr_graph* graph, const hr_port* port,
                                              HR_OWN hr_value** value);
/// The tensor is copied.
HR_API HR_OWN hr_status* hr_graph_constant(hr_graph* graph, hr_tensor* tensor,
                                           HR_OWN hr_value** value);
/// Adds a named output, which `hr_graph_compile` targets by default.
HR_API HR_OWN hr_status* hr_graph_add_output(hr_graph* graph, const char* name, hr_value* value);
/// The value of that name, such as any tensor of a loaded model.
HR_API HR_OWN hr_status* hr_graph_find(hr_graph* graph, const char* name, HR_OWN hr_value** value);
/// Names the value and its node, for results and errors.
HR_API HR_OWN hr_status* hr_value_set_name(hr_value* value, const char* name);

typedef int64_t hr_attribute_kind;
enum {
  HR_ATTRIBUTE_INT = 0,      ///< `data` points to an `int64_t`.
  HR_ATTRIBUTE_FLOAT = 1,    ///< To a `double`.
  HR_ATTRIBUTE_STRING = 2,   ///< It is the text.
  HR_ATTRIBUTE_INTS = 3,     ///< To `count` of `int64_t`.
  HR_ATTRIBUTE_FLOATS = 4,   ///< To `count` of `double`.
  HR_ATTRIBUTE_STRINGS = 5,  ///< To `count` of `const char*`.
  HR_ATTRIBUTE_TENSOR = 6    ///< It is an `hr_tensor*`.
};

typedef struct hr_attribute {
  const char* name;
  hr_attribute_kind kind;
  const void* data;
  size_t count;
} hr_attribute;

typedef struct hr_node_options {
  size_t struct_size;
  const hr_attribute* attributes;
  size_t attribute_count;
  int64_t opset;  ///< By default 29, also in later releases.
} hr_node_options;

/// Adds an ONNX operator, such as "MatMul" or "com.microsoft.Gelu", and checks its types and sizes.
/// A null input is one that is left out. The caller owns each of the `output_count` outputs.
HR_API HR_OWN hr_status* hr_graph_add_node(hr_graph* graph, const char* op, hr_value* const* inputs,
                                           size_t input_count, const hr_node_options* options,
                                           HR_OWN hr_value** outputs, size_t output_count);
/// Adds nodes for the gradient of `loss` by each of the `count` values. The caller owns each.
HR_API HR_OWN hr_status* hr_value_gradients(hr_value* loss, hr_value* const* values, size_t count,
                                            HR_OWN hr_value** gradients);

/// State that lasts from run to run, and starts as a copy of the tensor.
HR_API HR_OWN hr_status* hr_graph_variable(hr_graph* graph, const char* name, hr_tensor* initial,
                                           HR_OWN hr_value** variable);
/// A run that targets the assignment gives the variable that value, at its end and if it succeeds.
HR_API HR_OWN hr_status* hr_graph_assign(hr_graph* graph, hr_value* variable, hr_value* value,
                                         HR_OWN hr_assignment** assignment);
/// A copy of the variable's value after the runs submitted so far. It returns at once.
HR_API HR_OWN hr_status* hr_graph_read_variable(hr_graph* graph, hr_value* variable,
                                                HR_OWN hr_tensor** tensor);
/// Gives the variable a copy of the tensor, for runs submitted from now on.
HR_API HR_OWN hr_status* hr_graph_write_variable(hr_graph* graph, hr_value* variable,
                                                 hr_tensor* tensor);
/// All the variables, in an `.npz` file. Saving waits for the runs submitted so far.
HR_API HR_OWN hr_status* hr_graph_save_variables(hr_graph* graph, const char* path,
                                                 int64_t timeout_ns);
HR_API HR_OWN hr_status* hr_graph_load_variables(hr_graph* graph, const char* path);

HR_END

#endif
