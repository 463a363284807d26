// Kernels of your own: a function for the CPU, and source for each kind of GPU.

#ifndef HEADRACE_C_KERNEL_H
#define HEADRACE_C_KERNEL_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_kernel hr_kernel;

/// One block of a launch. A CPU kernel loops over the block's threads itself.
typedef struct hr_block {
  size_t struct_size;     ///< Set by Headrace.
  const void* arguments;  ///< For the two functions below.
  size_t index[3];        ///< Of this block in the grid.
  size_t grid[3];
  size_t size[3];
} hr_block;

/// The buffer at that position among the arguments, which is lent until the kernel returns. With
/// `write`, it must not have been passed as `HR_ARGUMENT_IN`.
HR_API HR_OWN hr_status* hr_block_buffer(const hr_block* block, size_t position, int32_t write,
                                         void** data, size_t* bytes);
/// Copies the scalar at that position, which must have that size, to `value`.
HR_API HR_OWN hr_status* hr_block_scalar(const hr_block* block, size_t position, void* value,
                                         size_t bytes);

/// Called for each block, on several compute workers at once, so it must not block. Urgent work can
/// overtake only between blocks: aim for 10 to 100 microseconds. It returns null, or a status that
/// Headrace takes and fails the stream with.
typedef HR_OWN hr_status* (*hr_cpu_kernel)(void* user, const hr_block* block);

/// Each source defines a kernel of the kernel's name, and may be null.
typedef struct hr_kernel_source {
  size_t struct_size;
  hr_cpu_kernel cpu;
  void* user;
  hr_cleanup cleanup;
  const char* cuda;    ///< CUDA C++, with `extern "C"`.
  const char* opencl;  ///< OpenCL C 1.2.
  const char* metal;   ///< Metal Shading Language 3.1. Argument n is `[[buffer(n)]]`.
  const char* const* cuda_options;
  size_t cuda_option_count;
  const char* const* opencl_options;
  size_t opencl_option_count;
} hr_kernel_source;

typedef int64_t hr_argument_kind;
enum { HR_ARGUMENT_SCALAR = 0, HR_ARGUMENT_IN = 1, HR_ARGUMENT_OUT = 2, HR_ARGUMENT_IN_OUT = 3 };

/// A buffer, or a scalar of up to 32 bytes, which is copied at the launch.
typedef struct hr_argument {
  hr_argument_kind kind;
  hr_buffer* buffer;
  const void* scalar;
  size_t scalar_bytes;
} hr_argument;

typedef struct hr_launch_shape {
  size_t struct_size;
  uint32_t grid[3];     ///< In blocks. Give all three sizes: a grid with a 0 runs nothing.
  uint32_t block[3];    ///< In threads.
  size_t shared_bytes;  ///< Dynamic shared memory for each block of a GPU.
  double flops;         ///< The whole launch's arithmetic, for the monitor.
} hr_launch_shape;

/// The sources are copied. A GPU compiles its own in the background, at the first launch.
HR_API HR_OWN hr_status* hr_kernel_create(const char* name, const hr_kernel_source* source,
                                          HR_OWN hr_kernel** kernel);
/// Compiles ahead of that. The future's failure is `HR_BUILD_FAILED`, with the compiler's log.
HR_API HR_OWN hr_status* hr_kernel_build(hr_kernel* kernel, hr_context* context,
                                         HR_OWN hr_future** built);
HR_API HR_OWN hr_status* hr_stream_launch(hr_stream* stream, hr_kernel* kernel,
                                          const hr_launch_shape* shape,
                                          const hr_argument* arguments, size_t argument_count);

HR_END

#endif
