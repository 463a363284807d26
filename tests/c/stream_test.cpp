#include "c/fixture.hpp"

namespace headrace::test {
namespace {

using CStreams = CTest;

hr_status* fail_to_read(void*) { return hr_status_create(HR_IO_ERROR, "the camera is gone"); }

TEST_F(CStreams, TheCpuIsListedFirstWithWhatItReports) {
  hr_devices* const devices = make(hr_devices_list);
  const hr_device_properties cpu = ask(hr_devices_at, devices, 0);
  EXPECT_STREQ(cpu.id, "cpu");
  EXPECT_GT(cpu.compute_units, 0);
  EXPECT_EQ(cpu.compute_capability, nullptr);
  EXPECT_EQ(cpu.warp_size, -1);
  EXPECT_EQ(cpu.supported_types >> HR_F32 & 1, 1);
  EXPECT_LT(cpu.most_urgent_priority, 0);
  EXPECT_STREQ(ask(hr_context_properties, make(hr_context_default)).name, cpu.name);
  auto beyond = sized<hr_device_properties>();
  EXPECT_CODE(hr_devices_at(devices, ask(hr_devices_count, devices), &beyond), HR_INVALID_ARGUMENT,
              "index");
  hr_context* missing = nullptr;
  EXPECT_TRUE(mentions(hr_status_message(keep(hr_context_create("cuda:99", nullptr, &missing))),
                       {"cuda:99"}));
}

TEST_F(CStreams, ThePoolKeepsItsLimitAndGivesMemoryBack) {
  const auto options = sized<hr_context_options>({.memory_limit = 8 << 20});
  hr_context* const limited = make(hr_context_create, "cpu", &options);
  hr_stream* const queue = make(hr_stream_default, limited);
  hr_buffer* buffer = ask(hr_pool_allocate, queue, 1 << 20);
  EXPECT_OK(hr_pool_set_release_threshold(limited, 4096));
  const hr_pool_statistics held = ask(hr_pool_get_statistics, limited);
  EXPECT_EQ(held.bytes_in_use, 1 << 20);
  EXPECT_EQ(held.limit, 8 << 20);
  EXPECT_EQ(held.release_threshold, 4096);
  hr_release(buffer);
  EXPECT_EQ(ask(hr_pool_trim, limited, 0), held.bytes_reserved);
  EXPECT_CODE(hr_pool_allocate(queue, 16 << 20, &buffer), HR_OUT_OF_MEMORY);
}

TEST_F(COnDevice, DataGoesThroughUploadsFillsCopiesAndSlices) {
  hr_buffer* const whole = make(hr_pool_allocate, stream, 16);
  hr_buffer* const pinned = make(hr_pool_allocate_pinned, context, 16);
  const std::uint16_t values[] = {1, 2, 3};
  EXPECT_OK(hr_stream_fill(stream, whole, -1, 2));
  EXPECT_OK(hr_stream_upload(stream, make(hr_buffer_slice, whole, 4, 8), values, sizeof(values)));
  EXPECT_OK(hr_stream_copy(stream, pinned, whole));
  EXPECT_THAT(elements_in<std::uint16_t>(make(hr_stream_download, stream, pinned), 2),
              ElementsAre(0xffff, 0xffff, 1, 2, 3, 0xffff, 0xffff, 0xffff));
  EXPECT_EQ(static_cast<std::uint16_t*>(ask(hr_buffer_host_data, pinned))[4], 3);
  EXPECT_EQ(ask(hr_buffer_size, whole), 16);
  EXPECT_GE(ask(hr_context_counters, context).bytes_moved, 16);
  EXPECT_CODE(hr_stream_fill(stream, whole, 256, 1), HR_INVALID_ARGUMENT, "does not fit");
  EXPECT_CODE(hr_stream_fill(stream, whole, 0, 3), HR_INVALID_ARGUMENT, "one of 1 2 4 8");
}

TEST_F(COnDevice, AWaitForAValueMayComeBeforeItsWriter) {
  const auto options = sized<hr_stream_options>({.non_blocking = 1, .name = "waiter"});
  hr_stream* const waiter = make(hr_stream_create, context, &options);
  hr_buffer* const flag = make(hr_pool_allocate, stream, 8);
  EXPECT_OK(hr_stream_write_value(stream, flag, 0, 8, 0));
  EXPECT_OK(drain(stream));
  Calls calls;
  EXPECT_OK(hr_stream_wait_value(waiter, flag, std::uint64_t{1} << 40, 8, HR_WAIT_BIT_AND, 0));
  EXPECT_OK(hr_stream_callback(waiter, Calls::callback, &calls));
  EXPECT_EQ(ask(hr_stream_synchronize, waiter, 0), 0);
  EXPECT_CODE(hr_stream_synchronize(waiter, 0, nullptr), HR_TIMEOUT);
  EXPECT_EQ(ask(hr_stream_finished, waiter), 0);
  EXPECT_TRUE(eventually([&] {
    return mentions(string_in(make(hr_context_describe_stalls, context)), {"waiter", "bit_and"});
  }));

  EXPECT_OK(hr_stream_write_value(stream, flag, std::uint64_t{3} << 39, 8, 0));
  EXPECT_EQ(ask(hr_context_synchronize, context, HR_FOREVER), 1);
  EXPECT_EQ(calls.count, 1);
  EXPECT_EQ(calls.code, HR_OK);
  EXPECT_OK(hr_buffer_store_value(flag, 7, 4));
  EXPECT_EQ(ask(hr_buffer_load_value, flag, 8), (std::uint64_t{3} << 39) + 7);
}

TEST_F(COnDevice, EventsAndSignalsOrderStreams) {
  hr_stream* const follower = make(hr_stream_create, context, nullptr);
  hr_event* const start = make(hr_stream_record, stream, 1);
  hr_signal* const go = hold(stream);
  hr_event* const end = make(hr_stream_record, stream, 1);
  EXPECT_OK(hr_stream_wait_event(follower, end));
  EXPECT_OK(hr_stream_signal(follower, go, 5));
  hr_future* const raised = make(hr_signal_future, go, 5);
  EXPECT_EQ(ask(hr_event_finished, end), 0);
  EXPECT_EQ(ask(hr_signal_wait, go, 5, 0), 0);
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_OK(finish(raised));
  EXPECT_EQ(ask(hr_signal_value, go), 5);
  EXPECT_OK(hr_event_synchronize(end, patience_ns, nullptr));
  EXPECT_GE(ask(hr_event_elapsed, start, end), 0);
}

TEST_F(COnDevice, AKernelGetsItsBuffersAndScalars) {
  const auto scale = [](void* user, const hr_block* block) -> hr_status* {
    void* data = nullptr;
    std::size_t bytes = 0;
    float gain = 0;
    if (hr_status* failure = hr_block_buffer(block, 0, 1, &data, &bytes)) return failure;
    if (hr_status* failure = hr_block_scalar(block, 1, &gain, sizeof(gain))) return failure;
    for (std::size_t thread = 0; thread < block->size[0]; ++thread)
      static_cast<float*>(data)[block->index[0] * block->size[0] + thread] *= gain;
    return Calls::succeed(user);
  };
  Calls calls;
  const auto source = sized<hr_kernel_source>(
      {.cpu = scale,
       .user = &calls,
       .cleanup = Calls::cleanup,
       .cuda = R"(extern "C" __global__ void scale(float* x, float gain) {
                    x[blockIdx.x * blockDim.x + threadIdx.x] *= gain; })",
       .opencl =
           "kernel void scale(global float* x, float gain) { x[get_global_id(0)] *= gain; }"});
  hr_kernel* const kernel = ask(hr_kernel_create, "scale", &source);
  EXPECT_OK(finish(make(hr_kernel_build, kernel, context)));
  hr_buffer* const buffer = make(hr_pool_allocate, stream, 16);
  const float values[] = {1, 2, 3, 4}, gain = 3;
  EXPECT_OK(hr_stream_upload(stream, buffer, values, sizeof(values)));
  const auto shape = sized<hr_launch_shape>({.grid = {2, 1, 1}, .block = {2, 1, 1}});
  hr_argument arguments[] = {{.kind = HR_ARGUMENT_IN_OUT, .buffer = buffer},
                             {.scalar = &gain, .scalar_bytes = sizeof(gain)}};
  EXPECT_OK(hr_stream_launch(stream, kernel, &shape, arguments, 2));
  EXPECT_THAT(elements_in<float>(make(hr_stream_download, stream, buffer), 4),
              ElementsAre(3, 6, 9, 12));
  if (on_cpu()) {
    EXPECT_EQ(calls.count, 2);
    arguments[0].kind = HR_ARGUMENT_IN;
    EXPECT_OK(hr_stream_launch(stream, kernel, &shape, arguments, 2));
    EXPECT_CODE(drain(stream), HR_INVALID_ARGUMENT, "scale");
  }
  arguments[1].scalar_bytes = 33;
  EXPECT_CODE(hr_stream_launch(stream, kernel, &shape, arguments, 2), HR_INVALID_ARGUMENT,
              "not 33");
  hr_release(kernel);
  EXPECT_TRUE(calls.cleaned_up());
}

TEST_F(COnDevice, NativeWorkGetsTheNativeStream) {
  void* seen = stream;
  const auto note = [](void* user, void* native) -> hr_status* {
    *static_cast<void**>(user) = native;
    return nullptr;
  };
  EXPECT_OK(hr_stream_enqueue_native(stream, note, static_cast<void*>(&seen), nullptr, nullptr));
  EXPECT_OK(drain(stream));
  EXPECT_EQ(seen, ask(hr_stream_get_info, stream).native_handle);
  EXPECT_EQ(seen == nullptr, on_cpu());
  if (on_cpu()) return;
  hr_stream* const adopted = make(hr_stream_adopt, context, seen, nullptr);
  EXPECT_EQ(ask(hr_stream_get_info, adopted).native_handle, seen);
  void* const native = ask(hr_context_native_handle, make(hr_stream_context, adopted));
  const hr_device_kind kind = ask(hr_context_properties, context).kind;
  EXPECT_EQ(ask(hr_context_native_handle, make(hr_context_adopt, kind, native, nullptr)), native);
}

TEST_F(CStreams, AFailureSkipsWorkButNotCallbacksOrCleanups) {
  Calls skipped, told;
  EXPECT_OK(hr_stream_enqueue(stream, fail_to_read, nullptr, nullptr, nullptr));
  EXPECT_OK(hr_stream_enqueue(stream, Calls::succeed, &skipped, Calls::cleanup, nullptr));
  EXPECT_OK(hr_stream_callback(stream, Calls::callback, &told));
  EXPECT_CODE(drain(stream), HR_IO_ERROR, "the camera is gone");
  EXPECT_CODE(hr_stream_error(stream), HR_IO_ERROR);
  EXPECT_EQ(told.code, HR_IO_ERROR);
  EXPECT_TRUE(skipped.cleaned_up());
  EXPECT_EQ(skipped.count, 0);
  EXPECT_OK(hr_stream_clear_error(stream));
  EXPECT_OK(drain(stream));
}

TEST_F(CStreams, WorkThatIsRefusedLeavesItsPointerWithTheCaller) {
  const auto options = sized<hr_stream_options>({.max_pending = 1});
  hr_stream* const narrow = make(hr_stream_create, context, &options);
  hr_signal* const go = hold(narrow);
  Calls calls;
  EXPECT_CODE(hr_stream_enqueue(narrow, Calls::succeed, &calls, Calls::cleanup, nullptr),
              HR_UNAVAILABLE);
  hr_future* const room = make(hr_stream_when_room, narrow);
  EXPECT_EQ(ask(hr_future_ready, room), 0);
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_OK(finish(room));
  EXPECT_EQ(calls.count + calls.cleanups, 0);
}

TEST_F(CStreams, WrappedMemoryIsGivenBackAfterItsLastHandle) {
  std::uint32_t word = 0;
  Calls calls;
  hr_buffer* const buffer =
      ask(hr_buffer_wrap, context, &word, sizeof(word), &calls, Calls::cleanup);
  void* native = nullptr;
  std::size_t offset = 1;
  EXPECT_OK(hr_buffer_native_handle(buffer, &native, &offset));
  EXPECT_EQ(native, &word);
  EXPECT_EQ(offset + calls.cleanups, 0);
  hr_release(buffer);
  EXPECT_TRUE(calls.cleaned_up());
}

TEST_F(CStreams, HostWorkThatDeclaresAWriteWakesItsWaiters) {
  hr_buffer* const flag = make(hr_pool_allocate, stream, 4);
  EXPECT_OK(hr_buffer_store_value(flag, 0, 4));
  hr_stream* const waiter = make(hr_stream_create, context, nullptr);
  EXPECT_OK(hr_stream_wait_value(waiter, flag, 9, 4, HR_WAIT_EQUAL, 0));
  const auto options = sized<hr_work_options>({.writes = &flag, .write_count = 1});
  const auto write = [](void* place) -> hr_status* {
    std::atomic_ref(*static_cast<std::uint32_t*>(place)).store(9);
    return nullptr;
  };
  EXPECT_OK(hr_stream_enqueue(stream, write, ask(hr_buffer_host_data, flag), nullptr, &options));
  EXPECT_OK(drain(waiter));
}

TEST_F(CStreams, TheLegacyStreamWaitsForBlockingStreamsOnly) {
  const auto exempt = sized<hr_stream_options>({.non_blocking = 1});
  hr_signal* const never = hold(make(hr_stream_create, context, &exempt));
  hr_signal* const go = hold(make(hr_stream_per_thread, context));
  hr_event* const after = make(hr_stream_record, make(hr_stream_legacy, context), 0);
  EXPECT_EQ(ask(hr_event_finished, after), 0);
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_OK(finish(make(hr_event_future, after)));
  EXPECT_OK(finish(make(hr_context_shutdown, context, 1)));
  EXPECT_EQ(ask(hr_signal_value, never), 0);
  EXPECT_CODE(hr_stream_signal(stream, go, 2), HR_UNAVAILABLE);
}

}  // namespace
}  // namespace headrace::test
