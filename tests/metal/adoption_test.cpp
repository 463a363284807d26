// The application's own device, queues, buffers and events.

#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "metal/application.hpp"

namespace headrace::test {
namespace {

TEST_F(Metal, AdoptsTheApplicationsDevice) {
  const Context adopted = Context::adopt(DeviceKind::metal, api.device);
  EXPECT_EQ(adopted.device(), "metal:0");
  EXPECT_EQ(adopted.native_handle(), api.device);
  const Buffer word = make_word();
  append(adopted.default_stream(), word, 7);
  adopted.synchronize();
  EXPECT_EQ(word.load_value<std::uint32_t>(), 7);
}

TEST_F(Metal, AHandleOfAnotherClassIsRefused) {
  const metal::Owned fence(api.new_fence(api.device));
  EXPECT_FAILS(Context::adopt(DeviceKind::metal, fence.get()), invalid_argument, "MTLDevice");
  EXPECT_FAILS(context->adopt_stream(fence.get()), invalid_argument, "MTLCommandQueue");
  EXPECT_FAILS(context->wrap_memory(fence.get(), 4), invalid_argument, "MTLBuffer");
  EXPECT_FAILS(Signal::adopt(DeviceKind::metal, fence.get()), invalid_argument, "MTLSharedEvent");
  EXPECT_FAILS(Signal::adopt(DeviceKind::metal, nullptr), invalid_argument, "null");
  EXPECT_FAILS(context->wrap_memory(Application().make_buffer(8).get(), 9), invalid_argument,
               "9 bytes", "8 bytes");
}

TEST_F(Metal, WrapsBuffersInSharedAndInPrivateStorage) {
  for (const bool is_private : {false, true}) {
    const Buffer wrapped = context->wrap_memory(Application().make_buffer(8, is_private).get(), 8);
    EXPECT_EQ(wrapped.host_accessible(), !is_private);
    const Buffer second = wrapped.slice(4, 4);
    EXPECT_EQ(second.native_handle(), wrapped.native_handle());
    EXPECT_EQ(second.native_offset(), 4);
    wrapped.store_value(1U);
    stream->write_value(second, 2U);
    append(*stream, second, 3);
    EXPECT_EQ(stream->download<std::uint32_t>(wrapped).get(), (Words{1, 23}));
    EXPECT_EQ(second.load_value<std::uint32_t>(), 23);

    Graph graph;
    const Value y = graph.placeholder("x", DType::u32, {2}) * 2;
    const Results results =
        graph.run(*stream, {{"x", Tensor::wrap(wrapped, DType::u32, {2})}}, {y});
    EXPECT_EQ(results.at(y).to_vector<std::uint32_t>(), (Words{2, 46}));
  }
}

TEST_F(Metal, NativeWorkKeepsItsPlaceInTheStream) {
  const Application application;
  const Buffer word = make_word();
  for (std::uint32_t digit = 1; digit < 9; digit += 2) {
    append(*stream, word, digit);
    stream->enqueue_native(
        [&, digit](NativeHandle queue) { application.append(queue, word, digit + 1); });
  }
  stream->synchronize();
  EXPECT_EQ(word.load_value<std::uint32_t>(), 12345678);
}

TEST_F(Metal, AnAdoptedQueueRunsTheApplicationsEarlierWorkFirst) {
  const Application application;
  const metal::Owned queue = application.make_queue(), gate = application.make_event();
  const Stream adopted = context->adopt_stream(queue.get());
  EXPECT_EQ(adopted.native_handle(), queue.get());
  const Buffer word = make_word();
  metal::Id held = api.command_buffer(queue.get());
  api.encode_wait(held, gate.get(), 1);
  api.end_encoding(application.begin_append(held, word, 1));
  api.commit(held);
  append(adopted, word, 2);
  stream->wait(adopted.record());
  append(*stream, word, 3);
  EXPECT_FALSE(stream->synchronize_for(std::chrono::milliseconds(5)));
  api.set_signaled_value(gate.get(), 1);
  stream->synchronize();
  EXPECT_EQ(word.load_value<std::uint32_t>(), 123);
}

TEST_F(Metal, ASharedEventOrdersTheApplicationsQueueAndAStreamBothWays) {
  const Application application;
  const metal::Owned queue = application.make_queue(), event = application.make_event();
  const Signal signal = Signal::adopt(DeviceKind::metal, event.get(), "frames");
  EXPECT_EQ(signal.native_handle(), event.get());
  const Buffer word = make_word();
  stream->wait(signal, 1);
  append(*stream, word, 2);
  stream->signal(signal, 2);
  EXPECT_TRUE(mentions(context->describe_stalls(), {"frames", "application's own event"}));

  metal::Id commands = api.command_buffer(queue.get());
  api.end_encoding(application.begin_append(commands, word, 1));
  api.encode_signal(commands, event.get(), 1);
  api.commit(commands);
  commands = api.command_buffer(queue.get());
  api.encode_wait(commands, event.get(), 2);
  api.end_encoding(application.begin_append(commands, word, 3));
  api.commit(commands);
  api.wait_until_completed(commands);
  EXPECT_EQ(word.load_value<std::uint32_t>(), 123);
}

TEST_F(Metal, AnAdoptedSignalHasTheEventsValue) {
  const metal::Owned event = Application().make_event();
  api.set_signaled_value(event.get(), 5);
  const Signal signal = Signal::adopt(DeviceKind::metal, event.get());
  EXPECT_EQ(signal.value(), 5);
  const Future<void> later = signal.future(7);
  api.set_signaled_value(event.get(), 7);
  EXPECT_TRUE(later.wait_for(patience));
  signal.signal(3);
  EXPECT_EQ(api.signaled_value(event.get()), 7);

  stream->enqueue([] { throw Error(ErrorCode::io_error, "broken"); });
  stream->signal(signal, 9);
  EXPECT_FAILS(signal.wait(9), io_error, "broken");
  EXPECT_EQ(api.signaled_value(event.get()), 9);
  EXPECT_EQ(Signal().native_handle(), nullptr);
}

}  // namespace
}  // namespace headrace::test
