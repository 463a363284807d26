#pragma once

// What the layers built on the runtime may reach behind its public handles.

#include <cstddef>
#include <memory>

#include "driver/device.hpp"
#include "headrace/context.hpp"
#include "headrace/export.hpp"

namespace headrace {

/// Pool memory, aligned to at least 64 bytes, on which no work is pending: any thread may use it at
/// once. It is safe to call from a job, and throws `out_of_memory` like any allocation.
HEADRACE_INTERNAL Buffer allocate_idle(const Context& context, std::size_t bytes);
/// The same, of host memory that the context's device copies without blocking.
HEADRACE_INTERNAL Buffer allocate_idle_pinned(const Context& context, std::size_t bytes);

/// Host memory as a buffer that belongs to no pool. Any CPU context may use it, and any stream may
/// copy it. `owner` is dropped after the last handle and the last queued use.
HEADRACE_INTERNAL Buffer wrap_host_memory(void* address, std::size_t bytes,
                                          std::shared_ptr<void> owner);

/// Where a buffer of a CPU context lies; null for a buffer that the host cannot address.
HEADRACE_INTERNAL std::byte* host_address(const Buffer& buffer);

/// With no memory for a null buffer.
HEADRACE_INTERNAL driver::Region region_of(const Buffer& buffer);

HEADRACE_INTERNAL const std::shared_ptr<driver::Device>& device_of(const Context& context);
/// Keeps `cache` for as long as the context lives, in place of any earlier one.
HEADRACE_INTERNAL void keep_with(const Context& context, std::shared_ptr<void> cache);

/// How many operations the stream has been given.
HEADRACE_INTERNAL std::uint64_t submitted_to(const Stream& stream);
/// Throws `deadlock` in the stream's own host work, which cannot wait for what it would submit.
HEADRACE_INTERNAL void refuse_wait_for_later_work(const Stream& stream);

/// How many tiles of one job can run at once in this context. It is 1 on a GPU.
HEADRACE_INTERNAL std::size_t worker_count(const Context& context);

}  // namespace headrace
