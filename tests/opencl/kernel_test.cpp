// The application's kernels on OpenCL.

#ifdef HEADRACE_WITH_OPENCL

#include <thread>

#include "driver/kernel_cache.hpp"
#include "opencl/fixture.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using OpenclKernel = Opencl;

TEST_F(OpenclKernel, TakesWholeMemoriesPoolBlocksAndAlignedSlices) {
  const Buffer whole = stream->allocate(4 << 20);
  const Buffer first = stream->allocate(8);
  const Buffer block = stream->allocate(8);
  ASSERT_GT(block.native_offset(), 0);
  stream->fill(whole.slice(0, 8192), 0);
  stream->fill(first, 5);
  stream->fill(block, 7);
  for (const Buffer& buffer : {whole, whole.slice(4096, 4), whole.slice(4096, 4), block}) {
    stream->launch(increment(), {}, {in_out(buffer)});
  }
  EXPECT_EQ(words_of(whole.slice(0, 8)), (Words{1, 0}));
  EXPECT_EQ(words_of(whole.slice(4092, 12)), (Words{0, 2, 0}));
  EXPECT_EQ(words_of(first), (Words{5, 5}));
  EXPECT_EQ(words_of(block), (Words{8, 7}));
}

TEST_F(OpenclKernel, TakesMoreSlicesThanAreKept) {
  const Buffer words = stream->allocate(4 * 600);
  stream->fill(words, 0);
  for (std::size_t count = 1; count <= 600; ++count) {
    stream->launch(increment(), {}, {in_out(words.slice(0, 4 * count))});
  }
  EXPECT_EQ(words_of(words).front(), 600);
}

TEST_F(OpenclKernel, RefusesAMisalignedSliceAtTheCall) {
  EXPECT_FAILS(stream->launch(increment(), {}, {in_out(stream->allocate(16).slice(4, 4))}),
               invalid_argument, "increment", "argument 0 starts 4 past", "offset as a scalar");
  EXPECT_EQ(stream->pending(), 0);
}

TEST_F(OpenclKernel, TakesOneMemoryTwiceAndAnEmptyBuffer) {
  const Kernel add = opencl_kernel("add", R"(
      (__global uint* to, __global const uint* from, __global const uint* none) {
        to[0] += from[1] + (none == 0);
      })");
  for (const Buffer& words : {stream->allocate(4 << 20), stream->allocate(8),
                              context->memory_pool().allocate_pinned(8)}) {
    stream->upload(words, Words{1, 40});
    stream->launch(add, {}, {in_out(words), in(words), in(words.slice(4, 0))});
    EXPECT_EQ(words_of(words.slice(0, 8)), (Words{42, 40}));
  }
}

TEST_F(OpenclKernel, RefusesToWriteOverlappingPinnedBuffers) {
  const Kernel two = opencl_kernel("two", "(__global int* a, __global int* b) { *a = *b = 1; }");
  const Buffer pinned = context->memory_pool().allocate_pinned(8);
  stream->launch(two, {}, {out(pinned), out(pinned.slice(4, 4))});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "two", "overlap");
}

TEST_F(OpenclKernel, GetsDynamicSharedMemoryThroughItsLastParameter) {
  const Kernel reverse = opencl_kernel("reverse", R"(
      (__global uint* words, __local uint* shared) {
        shared[get_local_id(0)] = words[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        words[get_global_id(0)] = shared[get_local_size(0) - 1 - get_local_id(0)];
      })");
  const Buffer words = stream->allocate(24);
  stream->upload(words, Words{1, 2, 3, 4, 5, 6});
  stream->launch(reverse, {.grid = {2}, .block = {3}, .shared_bytes = 12}, {in_out(words)});
  EXPECT_EQ(words_of(words), (Words{3, 2, 1, 6, 5, 4}));

  const std::size_t limit = context->properties().shared_memory_per_block.value();
  stream->launch(reverse, {.shared_bytes = limit + 1}, {in_out(words)});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "reverse", "shared memory");
  stream->clear_error();
  stream->launch(increment(), {.shared_bytes = 4}, {in_out(words)});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "increment", "__local pointer");
}

TEST_F(OpenclKernel, ChecksItsArguments) {
  stream->launch(increment(), {});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "takes 1 arguments, got 0");
  stream->clear_error();
  stream->launch(increment(), {}, {std::uint64_t{1}});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "a buffer as argument 0, got a scalar");
}

TEST_F(OpenclKernel, MayBeLaunchedFromManyThreads) {
  increment().build(*context).get();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([this] {
      const Stream own = context->create_stream({.non_blocking = true});
      const Buffer word = own.allocate(4);
      own.fill(word, 0);
      for (int round = 0; round < 500; ++round) own.launch(increment(), {}, {in_out(word)});
      EXPECT_EQ(own.download<std::uint32_t>(word).get(), Words{500});
    });
  }
}

TEST_F(OpenclKernel, MayRunInManyStreamsAtOnceWithEverWiderGrids) {
  const Kernel sum = opencl_kernel("sum", R"((__global uint* words) {
    for (uint term = 0; term < 100; ++term) ((volatile __global uint*)words)[get_global_id(0)] += 1;
  })");
  const Signal go;
  std::vector<Buffer> results;
  for (std::uint32_t groups = 1; groups <= 64; ++groups) {
    const Stream own = context->create_stream({.non_blocking = true});
    own.fill(results.emplace_back(own.allocate(4 * 256 * groups)), 0);
    own.wait(go, 1);
    own.launch(sum, {.grid = {groups}, .block = {256}}, {in_out(results.back())});
  }
  sum.build(*context).get();
  go.signal(1);
  context->synchronize();
  for (const Buffer& words : results) EXPECT_EQ(words_of(words).back(), 100);
}

TEST_F(OpenclKernel, ThatDoesNotBuildSaysWhy) {
  EXPECT_FAILS(opencl_kernel("broken", "() { undeclared = 1; }").build(*context).get(),
               build_failed, "broken", "undeclared");
  EXPECT_FAILS(Kernel("absent", {.opencl = "__kernel void other() {}"}).build(*context).get(),
               build_failed, "no `__kernel void absent`");
  EXPECT_FAILS(opencl_kernel("early", "(__local int* a, int b) {}").build(*context).get(),
               build_failed, "only its last parameter");
  EXPECT_FAILS(stream->launch(Kernel("foreign", {.cuda = "x"}), {}), unsupported, ".opencl");
}

// Putting another kernel's code under a key shows that it is the cached code that runs.
TEST_F(OpenclKernel, ComesFromTheDiskCacheUnlessTheEntryIsBad) {
  const test::ScratchFolder folder;
  const auto run = [&](const std::string& cache, const std::string& value) {
    const ScopedVariable variable("HEADRACE_KERNEL_CACHE", folder / cache);
    const Buffer word = stream->allocate(4);
    stream->launch(opencl_kernel("put", "(__global uint* word) { *word = " + value + "; }"), {},
                   {out(word)});
    return words_of(word).front();
  };
  const auto entry_of = [&](const std::string& cache) {
    return cache + "/" +
           std::filesystem::directory_iterator(folder / cache)->path().filename().string();
  };
  EXPECT_EQ(run("one", "1"), 1);
  EXPECT_EQ(run("two", "2"), 2);
  const std::string one = folder.read(entry_of("one"));
  const std::size_t code_start = one.find('\n', one.find("-cl-kernel-arg-info")) + 1;
  const std::string key = one.substr(16, code_start - 16);
  const driver::KernelCache cache(folder / "one");
  cache.store(key, folder.read(entry_of("two")).substr(code_start));
  EXPECT_EQ(run("one", "1"), 2);

  folder.write(entry_of("one"), one.substr(0, one.size() - 1));
  EXPECT_EQ(run("one", "1"), 1);
  EXPECT_TRUE(cache.load(key));
  cache.store(key, "b\nthe code of no driver at all");
  EXPECT_EQ(run("one", "1"), 1);
}

}  // namespace
}  // namespace headrace::test

#endif
