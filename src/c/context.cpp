#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

const char* text_or_null(const std::optional<std::string>& text) {
  return text ? text->c_str() : nullptr;
}

template <class T>
auto or_absent(const std::optional<T>& number) {
  using Signed = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;
  return number ? static_cast<Signed>(*number) : Signed{-1};
}

hr_device_properties properties_in_c(const DeviceProperties& device) {
  hr_device_properties properties{
      .id = device.id.c_str(),
      .name = device.name.c_str(),
      .vendor = text_or_null(device.vendor),
      .driver_version = text_or_null(device.driver_version),
      .compute_capability = text_or_null(device.compute_capability),
      .instruction_set = text_or_null(device.instruction_set),
      .kind = static_cast<hr_device_kind>(device.kind),
      .compute_units = device.compute_units,
      .total_memory = or_absent(device.total_memory),
      .free_memory = or_absent(device.free_memory),
      .shared_memory_per_block = or_absent(device.shared_memory_per_block),
      .l2_cache_size = or_absent(device.l2_cache_size),
      .memory_bus_bits = or_absent(device.memory_bus_bits),
      .unified_memory = or_absent(device.unified_memory),
      .clock_mhz = or_absent(device.clock_mhz),
      .memory_clock_mhz = or_absent(device.memory_clock_mhz),
      .warp_size = or_absent(device.warp_size),
      .max_threads_per_block = or_absent(device.max_threads_per_block),
      .max_block_size = {-1, -1, -1},
      .max_grid_size = {-1, -1, -1},
      .least_urgent_priority = device.priority_range.least_urgent,
      .most_urgent_priority = device.priority_range.most_urgent};
  if (device.max_block_size) std::ranges::copy(*device.max_block_size, properties.max_block_size);
  if (device.max_grid_size) std::ranges::copy(*device.max_grid_size, properties.max_grid_size);
  for (const DType dtype : device.supported_types)
    properties.supported_types |= std::uint64_t{1} << static_cast<int>(dtype);
  return properties;
}

ContextOptions context_options_of(const hr_context_options* options) {
  const hr_context_options given = options_of(options);
  ContextOptions known{.memory_limit = given.memory_limit,
                       .threads = given.threads,
                       .cores = vector_of(given.cores, given.core_count, "cores"),
                       .default_stream = given.per_thread_default_stream != 0
                                             ? DefaultStream::per_thread
                                             : DefaultStream::legacy,
                       .release_threshold = given.release_threshold,
                       .check_races = given.check_races != 0};
  set_if_given(known.release_after, given.release_after_ns);
  set_if_given(known.watchdog, given.watchdog_ns);
  set_if_given(known.allocation_wait, given.allocation_wait_ns);
  return known;
}

}  // namespace

hr_status* hr_devices_list(hr_devices** devices) {
  return give(__func__, devices, [] { return share(headrace::devices()); });
}

hr_status* hr_devices_count(hr_devices* devices, size_t* count) {
  return give(__func__, count, [&] { return get(devices)->size(); });
}

hr_status* hr_devices_at(hr_devices* devices, size_t index, hr_device_properties* properties) {
  return fill(__func__, properties,
              [&] { return properties_in_c(element_at(*get(devices), index)); });
}

hr_status* hr_context_create(const char* device, const hr_context_options* options,
                             hr_context** context) {
  return give(__func__, context, [&] {
    return Context(string_of(device, "the device"), context_options_of(options));
  });
}

hr_status* hr_context_adopt(hr_device_kind kind, void* native, const hr_context_options* options,
                            hr_context** context) {
  return give(__func__, context, [&] {
    return Context::adopt(enum_of(kind, DeviceKind::metal, "hr_device_kind"),
                          required(native, "the native context"), context_options_of(options));
  });
}

hr_status* hr_context_default(hr_context** context) {
  return give(__func__, context, default_context);
}

hr_status* hr_context_properties(hr_context* context, hr_device_properties* properties) {
  return fill(__func__, properties, [&] { return properties_in_c(get(context).properties()); });
}

hr_status* hr_context_native_handle(hr_context* context, void** native) {
  return give(__func__, native, [&] { return get(context).native_handle(); });
}

hr_status* hr_context_counters(hr_context* context, hr_counters* counters) {
  return fill(__func__, counters, [&] {
    const ContextCounters totals = get(context).counters();
    return hr_counters{.launches = totals.launches,
                       .bytes_moved = totals.bytes_moved,
                       .stream_time_ns = totals.stream_time.count(),
                       .uptime_ns = totals.uptime.count()};
  });
}

hr_status* hr_context_synchronize(hr_context* context, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time,
               [&](Timeout limit) { return get(context).synchronize_for(limit); });
}

hr_status* hr_context_describe_stalls(hr_context* context, hr_text** text) {
  return give(__func__, text, [&] { return share(get(context).describe_stalls()); });
}

hr_status* hr_context_shutdown(hr_context* context, int32_t cancel, hr_future** done) {
  return give(__func__, done, [&] {
    return get(context).shutdown(cancel != 0 ? ShutdownMode::cancel : ShutdownMode::drain);
  });
}

hr_status* hr_pool_get_statistics(hr_context* context, hr_pool_statistics* statistics) {
  return fill(__func__, statistics, [&] {
    const MemoryPool pool = get(context).memory_pool();
    const PoolStatistics now = pool.statistics();
    return hr_pool_statistics{.bytes_in_use = now.bytes_in_use,
                              .bytes_pending = now.bytes_pending,
                              .bytes_reserved = now.bytes_reserved,
                              .peak_bytes_in_use = now.peak_bytes_in_use,
                              .peak_bytes_reserved = now.peak_bytes_reserved,
                              .largest_free_block = now.largest_free_block,
                              .pinned_bytes_reserved = now.pinned_bytes_reserved,
                              .limit = now.limit.value_or(0),
                              .release_threshold = pool.release_threshold(),
                              .allocations = now.allocations,
                              .hits = now.hits};
  });
}

hr_status* hr_pool_trim(hr_context* context, size_t keep, size_t* given_back) {
  return give(__func__, given_back, [&] { return get(context).memory_pool().trim(keep); });
}

hr_status* hr_pool_set_release_threshold(hr_context* context, size_t bytes) {
  return call(__func__, [&] { get(context).memory_pool().set_release_threshold(bytes); });
}

hr_status* hr_pool_allocate(hr_stream* stream, size_t bytes, hr_buffer** buffer) {
  return give(__func__, buffer, [&] { return get(stream).allocate(bytes); });
}

hr_status* hr_pool_allocate_pinned(hr_context* context, size_t bytes, hr_buffer** buffer) {
  return give(__func__, buffer, [&] { return get(context).memory_pool().allocate_pinned(bytes); });
}

hr_status* hr_buffer_wrap(hr_context* context, void* memory, size_t bytes, void* user,
                          hr_cleanup cleanup, hr_buffer** buffer) {
  return give(__func__, buffer, [&] {
    const Context owner = get(context);
    return owner.wrap_memory(required(memory, "the memory"), bytes, [user, cleanup] {
      if (cleanup != nullptr) cleanup(user);
    });
  });
}

hr_status* hr_buffer_slice(hr_buffer* buffer, size_t offset, size_t bytes, hr_buffer** slice) {
  return give(__func__, slice, [&] { return get(buffer).slice(offset, bytes); });
}

hr_status* hr_buffer_size(hr_buffer* buffer, size_t* bytes) {
  return give(__func__, bytes, [&] { return get(buffer).size(); });
}

hr_status* hr_buffer_native_handle(hr_buffer* buffer, void** native, size_t* offset) {
  return give(__func__, native, [&] {
    const Buffer memory = get(buffer);
    output(offset) = memory.native_offset();
    return memory.native_handle();
  });
}

hr_status* hr_buffer_host_data(hr_buffer* buffer, void** data) {
  return give(__func__, data, [&] { return get(buffer).host_span<std::byte>().data(); });
}

hr_status* hr_buffer_store_value(hr_buffer* buffer, uint64_t value, size_t width) {
  return call(__func__, [&] {
    const Buffer memory = get(buffer);
    with_width<std::uint32_t, std::uint64_t>(value, width,
                                             [&](auto word) { memory.store_value(word); });
  });
}

hr_status* hr_buffer_load_value(hr_buffer* buffer, size_t width, uint64_t* value) {
  return call(__func__, [&] {
    std::uint64_t& loaded = output(value);
    const Buffer memory = get(buffer);
    with_width<std::uint32_t, std::uint64_t>(
        0, width, [&]<class Word>(Word) { loaded = memory.load_value<Word>(); });
  });
}
