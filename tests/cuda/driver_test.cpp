// What the CUDA driver does that only the stand-in can show or provoke.

#ifdef HEADRACE_WITH_CUDA

#include "cuda/fixture.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using stand_in::count;

TEST_F(CudaOnStandIn, CopiesBetweenGpusGoStraightAndAreIssuedInsideTheCall) {
  const Stream other = Context("cuda:1").create_stream({.non_blocking = true});
  const Buffer here = stream->allocate(4);
  const Buffer there = other.allocate(4);
  const std::uint64_t before = count("peer_copies");
  const DeviceGate gate(*stream);
  stream->fill(here, 5);
  stream->copy(there, here);
  EXPECT_EQ(count("peer_copies"), before + 1);
  other.wait(stream->record());
  gate.open();
  EXPECT_EQ(other.download<std::uint32_t>(there).get(), Words{5});
  EXPECT_FAILS(other.launch(increment(), {}, {in_out(here)}), invalid_argument, "cuda:0", "cuda:1");
  EXPECT_FAILS(other.context().wrap_memory(here.native_handle(), 4), invalid_argument, "on cuda:0");
}

TEST_F(CudaOnStandIn, MemoryGoesBackAtOnceWhenIdleAndLaterWhenBusy) {
  constexpr std::size_t size = 256 << 20;
  const auto free = [&] { return context->free_memory().value(); };
  stream->allocate(size);
  const std::size_t with_one = free();
  context->memory_pool().trim();
  EXPECT_GE(free(), with_one + size);

  stream->allocate(size);
  const DeviceGate gate(*stream);
  const std::size_t held = free();
  context->memory_pool().trim();
  EXPECT_EQ(free(), held);
  gate.open();
  EXPECT_TRUE(eventually([&] { return free() >= held + size; }));
}

TEST_F(CudaOnStandIn, MemoryThatWaitsToGoBackIsNoCauseForAShortage) {
  const stand_in::Switch lenient("harsh=0");
  const Buffer most = stream->allocate(std::size_t{3} << 30);
  stream->allocate(512 << 20);
  const DeviceGate gate(*stream);
  EXPECT_EQ(stream->allocate(768 << 20).size(), 768 << 20);
  EXPECT_FAILS(stream->allocate(std::size_t{2} << 30), out_of_memory, "cuda:0");
}

TEST_F(CudaOnStandIn, AKernelIsCompiledOnceForEachKindOfGpuUnlessItsEntryIsDamaged) {
  const test::ScratchFolder folder;
  const ScopedVariable cache("HEADRACE_KERNEL_CACHE", folder.path());
  const auto compilations_to_run = [&](const char* device, const std::string& value) {
    const std::uint64_t before = count("compilations");
    const Stream own = Context(device).create_stream();
    const Buffer word = own.allocate(4);
    own.launch(Kernel("put", {.cuda = R"(extern "C" __global__ void put(int* x) { *x = VALUE; })",
                              .cuda_options = {"-DVALUE=" + value}}),
               {}, {out(word)});
    EXPECT_EQ(own.download<int>(word).get().front(), std::stoi(value));
    return count("compilations") - before;
  };
  EXPECT_EQ(compilations_to_run("cuda:0", "1"), 1);
  const std::string entry =
      test::text_of(std::filesystem::directory_iterator(folder.path())->path().filename());
  EXPECT_EQ(compilations_to_run("cuda:0", "1"), 0);
  EXPECT_EQ(compilations_to_run("cuda:0", "2"), 1);
  EXPECT_EQ(compilations_to_run("cuda:1", "1"), 1);
  folder.write(entry, folder.read(entry) + "damage");
  EXPECT_EQ(compilations_to_run("cuda:0", "1"), 1);
  EXPECT_EQ(compilations_to_run("cuda:0", "1"), 0);
}

using CudaOnStandInDeathTest = CudaOnStandIn;

TEST_F(CudaOnStandInDeathTest, AFaultOnOneGpuReachesItsWaitersAndSparesTheOther) {
  const auto fault = [&] {
    const Context other("cuda:1");
    const Stream waiter = other.create_stream({.non_blocking = true});
    const Stream bystander = other.create_stream({.non_blocking = true});
    const Buffer word = bystander.allocate(4);
    const Buffer lost_word = stream->allocate(4);
    const stand_in::Switch second_kernel("fault=2");
    const DeviceGate gate(*stream);
    stream->launch(increment(), {}, {in_out(lost_word)});
    waiter.wait(stream->record());
    waiter.fill(word, 1);
    gate.open();
    EXPECT_FAILS(stream->synchronize(), device_lost, "cuda:0", "ILLEGAL_ADDRESS");
    EXPECT_FAILS(waiter.synchronize(), device_lost, "cuda:0");
    bystander.fill(word, 7);
    EXPECT_EQ(bystander.download<std::uint32_t>(word).get(), Words{7});
  };
  EXPECT_IN_NEW_PROCESS(fault);
}

}  // namespace
}  // namespace headrace::test

#endif
