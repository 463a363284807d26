// Tensors: dense, row-major data on the host or a device. A run hands out its results before they
// are computed, so the functions that read elements wait for that run, and return its failure.

#ifndef HEADRACE_C_TENSOR_H
#define HEADRACE_C_TENSOR_H

#include "headrace/c/core.h"

HR_BEGIN

/// Defined by DLPack's own header, which you need only to look inside one.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef int32_t hr_dtype;
enum {
  HR_BOOL = 0,  ///< One byte, 0 or 1.
  HR_I8 = 1,
  HR_I16 = 2,
  HR_I32 = 3,
  HR_I64 = 4,
  HR_U8 = 5,
  HR_U16 = 6,
  HR_U32 = 7,
  HR_U64 = 8,
  HR_F16 = 9,
  HR_BF16 = 10,
  HR_F32 = 11,
  HR_F64 = 12
};

/// A host tensor with a copy of `data`, whose size must be exactly the tensor's.
HR_API HR_OWN hr_status* hr_tensor_create(hr_dtype dtype, const int64_t* sizes, size_t rank,
                                          const void* data, size_t bytes,
                                          HR_OWN hr_tensor** tensor);
/// Uninitialised memory from the pool of the stream's context. Any stream may use it.
HR_API HR_OWN hr_status* hr_tensor_empty(hr_stream* stream, hr_dtype dtype, const int64_t* sizes,
                                         size_t rank, HR_OWN hr_tensor** tensor);
/// A tensor over the start of the buffer, which it keeps alive. With `hr_buffer_wrap`, this feeds
/// your own memory with no copy.
HR_API HR_OWN hr_status* hr_tensor_wrap(hr_buffer* buffer, hr_dtype dtype, const int64_t* sizes,
                                        size_t rank, HR_OWN hr_tensor** tensor);
/// NumPy's `.npy` files.
HR_API HR_OWN hr_status* hr_tensor_load(const char* path, HR_OWN hr_tensor** tensor);
HR_API HR_OWN hr_status* hr_tensor_save(hr_tensor* tensor, const char* path);

HR_API HR_OWN hr_status* hr_tensor_dtype(hr_tensor* tensor, hr_dtype* dtype);
/// The sizes live as long as the handle. If they depend on data, this and the next wait for the
/// run.
HR_API HR_OWN hr_status* hr_tensor_shape(hr_tensor* tensor, const int64_t** sizes, size_t* rank);
/// The memory, for a stream's own operations.
HR_API HR_OWN hr_status* hr_tensor_buffer(hr_tensor* tensor, HR_OWN hr_buffer** buffer);
HR_API HR_OWN hr_status* hr_tensor_wait(hr_tensor* tensor, int64_t timeout_ns, int32_t* in_time);
/// Forgets the failure of the run that wrote the tensor, so that the host can use its memory again.
HR_API HR_OWN hr_status* hr_tensor_clear_error(hr_tensor* tensor);
/// Waits, and lends the elements of a tensor that the host can address for as long as the handle
/// lives. Do not change them while a run that reads them is pending.
HR_API HR_OWN hr_status* hr_tensor_data(hr_tensor* tensor, void** data, size_t* bytes);
/// Waits, and copies the elements from any device. `bytes` must be exactly the tensor's size.
HR_API HR_OWN hr_status* hr_tensor_read(hr_tensor* tensor, void* destination, size_t bytes);

/// Shares host or CUDA memory; what is strided, misaligned or read-only is copied. On success
/// Headrace owns `source`, and calls its deleter on any thread; that must neither block nor call
/// Headrace. On failure it stays yours. CUDA memory needs a `stream` of its device, before which
/// the producer has ordered its work. For host memory `stream` may be null.
HR_API HR_OWN hr_status* hr_tensor_from_dlpack(HR_OWN struct DLManagedTensorVersioned* source,
                                               hr_stream* stream, HR_OWN hr_tensor** tensor);
/// Waits, and shares the memory. The receiver gives it up by the deleter, not by `hr_release`.
HR_API HR_OWN hr_status* hr_tensor_to_dlpack(hr_tensor* tensor,
                                             HR_OWN struct DLManagedTensorVersioned** result);
/// The same two, for DLPack before 1.0.
HR_API HR_OWN hr_status* hr_tensor_from_unversioned_dlpack(HR_OWN struct DLManagedTensor* source,
                                                           hr_stream* stream,
                                                           HR_OWN hr_tensor** tensor);
HR_API HR_OWN hr_status* hr_tensor_to_unversioned_dlpack(hr_tensor* tensor,
                                                         HR_OWN struct DLManagedTensor** result);

HR_END

#endif
