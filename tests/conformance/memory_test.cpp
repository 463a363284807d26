// Buffers, transfers, kernels and the pool.

#include <atomic>
#include <numeric>

#include "conformance/conformance.hpp"

namespace headrace::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

TEST_P(Conformance, UploadsCopiesAndDownloadsKeepEveryByte) {
  for (const std::size_t count : {0, 1, 3, 4097, 300'001}) {
    Words values(count);
    std::iota(values.begin(), values.end(), 1);
    const Words original = values;
    const Buffer first = stream.allocate(4 * count + 8).slice(4, 4 * count);
    const Buffer second = stream.allocate(4 * count);
    const Signal release = hold(stream);
    stream.upload(first, std::span<const std::uint32_t>(values));
    values.assign(count, 0);
    stream.copy(second, first);
    const auto back = stream.download<std::uint32_t>(second);
    release.signal(1);
    EXPECT_TRUE(back.get() == original) << count << " words";
  }
}

TEST_P(Conformance, AFillOfEachWidthStaysInsideItsSlice) {
  const auto check = [&](auto value, std::size_t count) {
    using T = decltype(value);
    const Buffer buffer = stream.allocate((count + 2) * sizeof(T));
    stream.fill(buffer, std::uint8_t{0});
    stream.fill(buffer.slice(sizeof(T), count * sizeof(T)), value);
    std::vector<T> expected(count + 2, value);
    expected.front() = expected.back() = 0;
    EXPECT_TRUE(stream.download<T>(buffer).get() == expected) << count << " of " << sizeof(T);
  };
  for (const std::size_t count : {0, 1, 5, 300'001}) {
    check(std::uint8_t{0xA1}, count);
    check(std::uint16_t{0xA1B2}, count);
    check(1.5F, count);
    check(std::uint64_t{0x0102030405060708}, count);
  }
}

TEST_P(Conformance, ABadTransferThrowsAtTheCallAndQueuesNothing) {
  const Buffer buffer = stream.allocate(16);
  EXPECT_FAILS(buffer.slice(8, 9), invalid_argument, "9 bytes at offset 8", "16");
  EXPECT_FAILS(buffer.slice(8, ~std::size_t{0}), invalid_argument);
  EXPECT_FAILS(stream.copy(buffer.slice(0, 4), buffer.slice(8, 8)), invalid_argument, "8 bytes",
               "4");
  EXPECT_FAILS(stream.copy(buffer.slice(0, 8), buffer.slice(4, 8)), invalid_argument, "overlaps");
  EXPECT_FAILS(stream.upload(buffer, Words(5)), invalid_argument, "20 bytes", "16");
  EXPECT_FAILS(stream.fill(buffer.slice(0, 6), 1.0F), invalid_argument, "6 bytes");
  EXPECT_FAILS(stream.download<double>(buffer.slice(0, 12)), invalid_argument, "12 bytes");
  EXPECT_FAILS(stream.copy(buffer, Buffer()), invalid_argument, "null");
  EXPECT_EQ(stream.pending(), 0);
}

TEST_P(Conformance, AKernelRunsEachBlockOfTheGridOnce) {
  const Kernel kernel(
      "number_blocks",
      {.cpu =
           [](const KernelBlock& block) {
             const Dim3& at = block.index;
             block.buffer<std::uint32_t>(0)[(at.z * block.grid.y + at.y) * block.grid.x + at.x] +=
                 at.x + 10 * at.y + 100 * at.z +
                 static_cast<std::uint32_t>(block.scalar<std::uint64_t>(1));
           },
       .cuda = R"(
        extern "C" __global__ void number_blocks(unsigned* out, unsigned long long base) {
          out[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] +=
              blockIdx.x + STEP * blockIdx.y + 100 * blockIdx.z + (unsigned)base;
        })",
       .cuda_options = {"-DSTEP=10"},
       .opencl = R"(
        __kernel void number_blocks(__global uint* out, ulong base) {
          const uint x = get_group_id(0), y = get_group_id(1), z = get_group_id(2);
          out[(z * get_num_groups(1) + y) * get_num_groups(0) + x] += x + STEP * y + 100 * z + base;
        })",
       .opencl_options = {"-DSTEP=10"},
       .metal = R"(
        #include <metal_stdlib>
        using namespace metal;
        kernel void number_blocks(device uint* out [[buffer(0)]], constant ulong& base [[buffer(1)]],
                                  uint3 at [[threadgroup_position_in_grid]],
                                  uint3 grid [[threadgroups_per_grid]]) {
          out[(at.z * grid.y + at.y) * grid.x + at.x] += at.x + 10 * at.y + 100 * at.z + (uint)base;
        })"});
  const Buffer numbers = make_words(Words(12, 0));
  const ContextCounters before = context.counters();
  stream.launch(kernel, {.grid = {3, 2, 2}}, {in_out(numbers), 1000ULL});
  stream.launch(kernel, {.grid = {3, 0, 2}}, {in_out(numbers), 1000ULL});
  EXPECT_EQ(stream.download<std::uint32_t>(numbers).get(),
            (Words{1000, 1001, 1002, 1010, 1011, 1012, 1100, 1101, 1102, 1110, 1111, 1112}));
  EXPECT_EQ(context.counters().launches - before.launches, 1);
  EXPECT_EQ(context.counters().bytes_moved - before.bytes_moved, 48);
  EXPECT_TRUE(eventually([&] { return context.counters().stream_time > before.stream_time; }));
}

TEST_P(Conformance, ABadLaunchIsAnErrorThatNamesTheKernel) {
  const Buffer word = make_words({1});
  EXPECT_FAILS(stream.launch(Kernel("nothing", {}), {}), unsupported, "nothing");
  EXPECT_FAILS(stream.launch(multiply_add_kernel(), {.block = {0}}), invalid_argument,
               "multiply_add");
  EXPECT_FAILS(multiply_add(stream, Buffer(), 1, 1), invalid_argument, "multiply_add", "null");
  const DeviceProperties& device = context.properties();
  if (device.kind == DeviceKind::cuda && std::stod(*device.driver_version) < 12.35) {
    GTEST_SKIP() << "a driver before CUDA 12.4 cannot tell the sizes of a kernel's parameters";
  }
  multiply_add_kernel().build(context).get();
  stream.launch(multiply_add_kernel(), {}, {in_out(word), 2.0, 0U, 1U});
  EXPECT_FAILS(stream.synchronize(), invalid_argument, "multiply_add", "argument 1");
  EXPECT_EQ(words_of(word), Words{1});
}

TEST_P(Conformance, AStreamReusesItsOwnBlockAtOnce) {
  const Signal release = hold(stream);
  Buffer first = stream.allocate(mebibyte);
  const Place address = place_of(first);
  stream.fill(std::exchange(first, {}), 1);
  const Buffer second = stream.allocate(mebibyte);
  EXPECT_EQ(place_of(second), address);

  // Another stream that uses it must not be overwritten by the old fill.
  const Stream other = make_stream();
  other.fill(second, 2);
  EXPECT_TRUE(is_held(other));
  release.signal(1);
  context.synchronize();
  EXPECT_TRUE(words_of(second) == Words(mebibyte / 4, 2));
}

TEST_P(Conformance, AReusedBlockCarriesNoErrorFromItsLastUse) {
  const Context limited = make_context({.memory_limit = mebibyte});
  const Stream failing = limited.create_stream();
  const Stream other = limited.create_stream();
  const Signal release = hold(failing);
  break_stream(failing);
  failing.fill(failing.allocate(mebibyte), 1);
  const Buffer reused = failing.allocate(mebibyte);
  other.fill(reused, 2);
  release.signal(1);
  EXPECT_EQ(other.download<std::uint32_t>(reused.slice(0, 4)).get(), Words{2});
  EXPECT_FAILS(failing.synchronize(), io_error);
}

TEST_P(Conformance, AHeldStreamsBacklogTakesBoundedMemory) {
  const Signal release = hold(stream);
  for (int round = 0; round < 1000; ++round) stream.fill(stream.allocate(mebibyte).slice(0, 4), 1);
  EXPECT_LE(context.memory_pool().statistics().bytes_reserved, 4 * mebibyte);
  release.signal(1);
}

TEST_P(Conformance, ASmallBufferDoesNotKeepALargeOneFromFittingUnderTheLimit) {
  const Context limited = make_context({.memory_limit = 64 * mebibyte});
  const Stream own = limited.create_stream();
  own.allocate(48 * mebibyte);
  const Buffer small = own.allocate(4096);
  EXPECT_EQ(own.allocate(60 * mebibyte).size(), 60 * mebibyte);
  EXPECT_LE(limited.memory_pool().statistics().peak_bytes_reserved, 64 * mebibyte);
}

TEST_P(Conformance, AStreamHasFinishedOnceItsLastDownloadOrSignalShows) {
  const Buffer word = make_words({1});
  const Signal done;
  for (int round = 1; round <= 2000; ++round) {
    stream.enqueue([] {});
    stream.download<int>(word).get();
    ASSERT_TRUE(stream.finished()) << "round " << round;
    stream.enqueue([] {});
    stream.signal(done, round);
    done.wait(round);
    ASSERT_EQ(stream.pending(), 0) << "round " << round;
  }
}

TEST_P(Conformance, QueuedWorkKeepsABlockFromOtherStreamsThroughASlice) {
  const Stream other = make_stream();
  const Signal release = hold(stream);
  Buffer whole = other.allocate(4 * mebibyte);
  const Place address = place_of(whole);
  other.fill(whole, 1);
  other.synchronize();
  const auto contents = stream.download<std::uint32_t>(whole.slice(0, 8));
  whole = {};
  EXPECT_EQ(context.memory_pool().statistics().bytes_pending, 4 * mebibyte);
  EXPECT_EQ(context.memory_pool().trim(), 0);

  const Buffer fresh = other.allocate(4 * mebibyte);
  EXPECT_NE(place_of(fresh), address);
  other.fill(fresh, 2);
  other.synchronize();
  release.signal(1);
  EXPECT_EQ(contents.get(), (Words{1, 1}));
  stream.synchronize();
  EXPECT_EQ(place_of(other.allocate(4 * mebibyte)), address);
}

TEST_P(Conformance, ABlockThatSeveralStreamsUsedWaitsForAllOfThem) {
  const Stream other = make_stream();
  const Signal release = hold(stream);
  const Signal release_other = hold(other);
  Buffer shared = stream.allocate(4 * mebibyte);
  const Place address = place_of(shared);
  stream.fill(shared.slice(0, 4), 1);
  other.fill(shared.slice(4, 4), 1);
  shared = {};
  const Buffer first = stream.allocate(4 * mebibyte);
  release.signal(1);
  stream.synchronize();
  const Buffer second = stream.allocate(4 * mebibyte);
  release_other.signal(1);
  other.synchronize();
  EXPECT_NE(place_of(first), address);
  EXPECT_NE(place_of(second), address);
  EXPECT_EQ(place_of(stream.allocate(4 * mebibyte)), address);
}

TEST_P(Conformance, PinnedMemoryIsCountedApartOnAGpu) {
  const Buffer pinned = context.memory_pool().allocate_pinned(4096);
  const PoolStatistics pool = context.memory_pool().statistics();
  const bool on_cpu = context.properties().kind == DeviceKind::cpu;
  EXPECT_TRUE(pinned.host_accessible());
  EXPECT_EQ(pool.pinned_bytes_reserved >= pinned.size(), !on_cpu);
  EXPECT_EQ(pool.bytes_in_use, on_cpu ? pinned.size() : 0);
}

TEST_P(Conformance, ThePoolSplitsAndMergesBlocks) {
  const Place address = place_of(stream.allocate(8 * mebibyte));
  std::vector<Buffer> parts(8);
  for (Buffer& part : parts) part = stream.allocate(mebibyte);
  EXPECT_EQ(context.memory_pool().statistics().bytes_in_use, 8 * mebibyte);
  for (const int index : {1, 6, 0, 3, 7, 2, 5, 4}) parts[index] = {};
  EXPECT_EQ(place_of(stream.allocate(8 * mebibyte)), address);

  const PoolStatistics statistics = context.memory_pool().statistics();
  EXPECT_EQ(statistics.bytes_in_use, 0);
  EXPECT_EQ(statistics.bytes_reserved, 8 * mebibyte);
  EXPECT_EQ(statistics.peak_bytes_in_use, 8 * mebibyte);
  EXPECT_EQ(statistics.largest_free_block, 8 * mebibyte);
  EXPECT_EQ(statistics.allocations, 10);
  EXPECT_EQ(statistics.hits, 9);
  EXPECT_EQ(context.memory_pool().trim(), 8 * mebibyte);
  EXPECT_EQ(context.memory_pool().statistics().bytes_reserved, 0);
}

TEST_P(Conformance, AtItsLimitThePoolReclaimsFromOtherStreams) {
  const Context limited = make_context({.memory_limit = 64 * mebibyte});
  const Stream first = limited.create_stream();
  const Stream second = limited.create_stream();
  for (std::size_t size = 40; size <= 64; size += 8) {
    first.fill(first.allocate((size - 4) * mebibyte), 1);
    second.fill(second.allocate(size * mebibyte), 2);
  }
  limited.synchronize();
  EXPECT_EQ(limited.memory_pool().statistics().peak_bytes_reserved, 64 * mebibyte);
}

TEST_P(Conformance, AtItsLimitAStreamJoinsItsOwnBlockWithFreeNeighbours) {
  const Stream own = make_context({.memory_limit = 64 * mebibyte}).create_stream();
  const Buffer ballast = own.allocate(62 * mebibyte);
  const Place address = place_of(own.allocate(2 * mebibyte));
  const Signal release = hold(own);
  Buffer front = own.allocate(mebibyte / 4);
  own.fill(own.allocate(mebibyte / 4), 1);
  front = {};
  EXPECT_EQ(place_of(own.allocate(2 * mebibyte)), address);
  release.signal(1);
  own.synchronize();
}

TEST_P(Conformance, AllocationFailsRatherThanWaitForHeldWork) {
  const Context limited = make_context({.memory_limit = 8 * mebibyte});
  const Stream held = limited.create_stream();
  const Stream other = limited.create_stream();
  const Buffer kept = other.allocate(mebibyte);
  const Signal release = hold(held);
  held.fill(held.allocate(6 * mebibyte), 1);
  EXPECT_FAILS(other.allocate(4 * mebibyte), out_of_memory, "requested 4194304", "limit 8388608",
               "1048576 bytes in use", "largest free block");
  release.signal(1);
  held.synchronize();
  EXPECT_EQ(other.allocate(4 * mebibyte).size(), 4 * mebibyte);
  EXPECT_FAILS(stream.allocate(~std::size_t{0}), out_of_memory, "limit none");
}

TEST_P(Conformance, AnIdlePoolGivesMemoryBackDownToItsThreshold) {
  const Context idle = make_context(
      {.release_threshold = 4 * mebibyte, .release_after = std::chrono::milliseconds(1)});
  const Stream own = idle.create_stream();
  {
    const Buffer small = own.allocate(4 * mebibyte);
    own.fill(own.allocate(8 * mebibyte), 1);
  }
  const MemoryPool pool = idle.memory_pool();
  EXPECT_TRUE(eventually([&] { return pool.statistics().bytes_reserved == 4 * mebibyte; }));
  pool.set_release_threshold(0);
  EXPECT_TRUE(eventually([&] { return pool.statistics().bytes_reserved == 0; }));
}

TEST_P(Conformance, ForeignMemoryIsDeletedOnceAfterItsLastQueuedUse) {
  const Buffer backing = make_words({0, 0});
  const Signal release = hold(stream);
  const auto [handle, offset] = place_of(backing);
  stream.fill(context.wrap_memory(handle, offset + 8, journal.noting(2)).slice(offset + 4, 4), 7);
  journal.note(1);
  release.signal(1);
  stream.synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
  EXPECT_EQ(words_of(backing), (Words{0, 7}));
  EXPECT_FAILS(context.wrap_memory(nullptr, 8), invalid_argument, "null");
}

}  // namespace
}  // namespace headrace::test
