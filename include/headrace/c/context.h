// Devices, contexts, the memory pool and buffers.

#ifndef HEADRACE_C_CONTEXT_H
#define HEADRACE_C_CONTEXT_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_devices hr_devices;

typedef int32_t hr_device_kind;
enum { HR_DEVICE_CPU = 0, HR_DEVICE_CUDA = 1, HR_DEVICE_OPENCL = 2, HR_DEVICE_METAL = 3 };

/// What a device does not report is null, or -1.
typedef struct hr_device_properties {
  size_t struct_size;
  const char* id;  ///< What `hr_context_create` takes: "cpu", "cuda:0".
  const char* name;
  const char* vendor;
  const char* driver_version;
  const char* compute_capability;
  const char* instruction_set;
  hr_device_kind kind;
  int32_t compute_units;
  int64_t total_memory;
  int64_t free_memory;  ///< When the list or the context was made.
  int64_t shared_memory_per_block;
  int64_t l2_cache_size;
  int32_t memory_bus_bits;
  int32_t unified_memory;
  int32_t clock_mhz;
  int32_t memory_clock_mhz;
  int32_t warp_size;
  int32_t max_threads_per_block;
  int64_t max_block_size[3];
  int64_t max_grid_size[3];
  uint64_t supported_types;  ///< Bit n is set if the device has the `hr_dtype` n.
  int32_t least_urgent_priority;
  int32_t most_urgent_priority;
} hr_device_properties;

/// Every usable device, the CPU first.
HR_API HR_OWN hr_status* hr_devices_list(HR_OWN hr_devices** devices);
HR_API HR_OWN hr_status* hr_devices_count(hr_devices* devices, size_t* count);
/// The strings live as long as the list.
HR_API HR_OWN hr_status* hr_devices_at(hr_devices* devices, size_t index,
                                       hr_device_properties* properties);

typedef struct hr_context_options {
  size_t struct_size;
  size_t memory_limit;   ///< The most that the pool reserves.
  size_t threads;        ///< CPU: the most workers that are busy for this context at once.
  const int32_t* cores;  ///< CPU: makes a separate device, with a worker on each of these cores.
  size_t core_count;
  int32_t per_thread_default_stream;  ///< Otherwise the default stream is the legacy stream.
  int32_t check_races;
  size_t release_threshold;  ///< Free bytes that an idle pool may keep.
  /// For these three, 0 is the default and `HR_FOREVER` is no limit.
  int64_t release_after_ns;    ///< The quiet time that makes a pool idle; by default 2 s.
  int64_t watchdog_ns;         ///< Logs the stalls when work is stuck for this long.
  int64_t allocation_wait_ns;  ///< How long an allocation waits for work to free memory.
} hr_context_options;

typedef struct hr_counters {
  size_t struct_size;
  uint64_t launches;
  uint64_t bytes_moved;
  int64_t stream_time_ns;  ///< How long each stream has had unfinished work, summed.
  int64_t uptime_ns;
} hr_counters;

/// `device` is an id, or "auto" for a GPU if there is one and else the CPU.
HR_API HR_OWN hr_status* hr_context_create(const char* device, const hr_context_options* options,
                                           HR_OWN hr_context** context);
/// Starts from a `CUcontext`, which stays yours and must outlive all that comes from this context,
/// or from a `cl_context` or an `MTLDevice`, which is retained.
HR_API HR_OWN hr_status* hr_context_adopt(hr_device_kind kind, void* native,
                                          const hr_context_options* options,
                                          HR_OWN hr_context** context);
/// The process's own CPU context.
HR_API HR_OWN hr_status* hr_context_default(HR_OWN hr_context** context);
/// The strings live as long as the handle.
HR_API HR_OWN hr_status* hr_context_properties(hr_context* context,
                                               hr_device_properties* properties);
/// The `CUcontext`, `cl_context` or `MTLDevice`, which stays the context's; null on the CPU.
HR_API HR_OWN hr_status* hr_context_native_handle(hr_context* context, void** native);
HR_API HR_OWN hr_status* hr_context_counters(hr_context* context, hr_counters* counters);
/// Waits for the work submitted so far to all streams, and returns the first stream's error.
HR_API HR_OWN hr_status* hr_context_synchronize(hr_context* context, int64_t timeout_ns,
                                                int32_t* in_time);
/// Each blocked stream and operation, what it waits for, and any cycle. Empty if none is blocked.
HR_API HR_OWN hr_status* hr_context_describe_stalls(hr_context* context, HR_OWN hr_text** text);
/// Refuses later work. Queued work completes, or with `cancel` fails with `HR_CANCELLED`.
HR_API HR_OWN hr_status* hr_context_shutdown(hr_context* context, int32_t cancel,
                                             HR_OWN hr_future** done);

typedef struct hr_pool_statistics {
  size_t struct_size;
  size_t bytes_in_use;    ///< In buffers that have a handle.
  size_t bytes_pending;   ///< Released, but still needed by queued work.
  size_t bytes_reserved;  ///< Taken from the device.
  size_t peak_bytes_in_use;
  size_t peak_bytes_reserved;
  size_t largest_free_block;
  size_t pinned_bytes_reserved;
  size_t limit;  ///< 0 if there is none.
  size_t release_threshold;
  uint64_t allocations;
  uint64_t hits;  ///< Allocations that took nothing new from the device.
} hr_pool_statistics;

HR_API HR_OWN hr_status* hr_pool_get_statistics(hr_context* context,
                                                hr_pool_statistics* statistics);
/// Gives free memory back to the device until at most `keep` bytes are reserved.
HR_API HR_OWN hr_status* hr_pool_trim(hr_context* context, size_t keep, size_t* given_back);
HR_API HR_OWN hr_status* hr_pool_set_release_threshold(hr_context* context, size_t bytes);
/// Uninitialised memory of the stream's pool, valid in that stream's order.
HR_API HR_OWN hr_status* hr_pool_allocate(hr_stream* stream, size_t bytes,
                                          HR_OWN hr_buffer** buffer);
/// Host memory that the device copies at full speed, usable at once.
HR_API HR_OWN hr_status* hr_pool_allocate_pinned(hr_context* context, size_t bytes,
                                                 HR_OWN hr_buffer** buffer);

/// A buffer over your own memory of the context's device: an address, a `cl_mem` or an `MTLBuffer`.
/// Keep the memory until `cleanup` is called, which here must not call Headrace at all.
HR_API HR_OWN hr_status* hr_buffer_wrap(hr_context* context, void* memory, size_t bytes, void* user,
                                        hr_cleanup cleanup, HR_OWN hr_buffer** buffer);
/// The slice shares the memory, and keeps it alive.
HR_API HR_OWN hr_status* hr_buffer_slice(hr_buffer* buffer, size_t offset, size_t bytes,
                                         HR_OWN hr_buffer** slice);
HR_API HR_OWN hr_status* hr_buffer_size(hr_buffer* buffer, size_t* bytes);
/// The address on the device, or the `cl_mem` or `MTLBuffer` that holds the buffer at `offset`. It
/// lives as long as the handle.
HR_API HR_OWN hr_status* hr_buffer_native_handle(hr_buffer* buffer, void** native, size_t* offset);
/// The contents, if the host can address them. They live as long as the handle. Use them in stream
/// order: in host work, or after waiting for the stream.
HR_API HR_OWN hr_status* hr_buffer_host_data(hr_buffer* buffer, void** data);
/// These use the first `width` bytes, 4 or 8, now and outside any stream. A store wakes the streams
/// that wait for the value.
HR_API HR_OWN hr_status* hr_buffer_store_value(hr_buffer* buffer, uint64_t value, size_t width);
HR_API HR_OWN hr_status* hr_buffer_load_value(hr_buffer* buffer, size_t width, uint64_t* value);

HR_END

#endif
