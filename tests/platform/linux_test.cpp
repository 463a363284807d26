// How much of the machine the process may use, by what only Linux has.

#ifdef __linux__

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sched.h>

#include "base/process.hpp"
#include "headrace/future.hpp"
#include "platform/cores.hpp"
#include "platform/linux/control_groups.hpp"
#include "platform/linux/proc_files.hpp"
#include "support/new_process.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace {
namespace {

class Groups : public ::testing::Test {
 protected:
  void set(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    root_.write(file, text + '\n');
  }
  platform::ControlGroups of(const std::string& membership) const {
    return {membership, root_.path()};
  }

 private:
  const test::ScratchFolder root_;
};

TEST_F(Groups, GiveTheTightestCpuQuotaOfEitherVersion) {
  set("outer/cpu.max", "150000 100000");
  set("outer/inner/cpu.max", "max 100000");
  set("cpu/cpu.cfs_quota_us", "300000");
  set("cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(of("0::/outer/inner\n").cpu_quota(), 1.5);
  EXPECT_EQ(of("3:cpuset:/outer\n4:cpu,cpuacct:/container\n").cpu_quota(), 3.0);
  EXPECT_EQ(of("0::/\n").cpu_quota(), std::nullopt);
}

TEST_F(Groups, BoundTheCpusMemory) {
  set("outer/memory.max", "9000");
  set("outer/memory.current", "7000");
  set("outer/memory.stat", "anon 4000\ninactive_file 500");
  set("outer/inner/memory.max", "max");
  EXPECT_EQ(total_memory_within(of("0::/outer/inner\n")), 9000);
  EXPECT_EQ(available_memory_within(of("0::/outer/inner\n")), 2500);

  set("memory/memory.limit_in_bytes", "9223372036854771712");
  set("memory/pod/memory.limit_in_bytes", "8000");
  set("memory/pod/memory.usage_in_bytes", "9000");
  set("memory/pod/memory.stat", "inactive_file 1\ntotal_inactive_file 1100");
  EXPECT_EQ(of("5:memory:/pod\n").memory_limit(), 8000);
  EXPECT_EQ(of("5:memory:/pod\n").memory_left(), 100);
  EXPECT_EQ(of("5:memory:/\n").memory_limit(), std::nullopt);
}

TEST(CoreTimes, AreReadFromTheFirstLineOfProcStat) {
  const auto times = platform::parse_core_times("cpu  150 0 60 730 50 0 0 10 0 0", 100).value();
  EXPECT_DOUBLE_EQ(times.all, 10);
  EXPECT_DOUBLE_EQ(times.busy, 2.2);
  EXPECT_FALSE(platform::parse_core_times("", 100));
}

int cores_of_this_thread() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  return CPU_COUNT(&set);
}

TEST(Cores, AThreadMovesOffItsCoreAndIsNotBoundAfterwards) {
  const int allowed = cores_of_this_thread();
  if (allowed < 2) GTEST_SKIP() << "it needs two cores";
  int moves = 0;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const int core = platform::current_core();
    platform::move_off_cores(std::array{core, -1});
    moves += platform::current_core() != core ? 1 : 0;
  }
  EXPECT_GT(moves, 50) << "the system may move it back, but seldom at once";
  platform::move_off_cores(platform::allowed_cores());
  EXPECT_EQ(cores_of_this_thread(), allowed);
}

TEST(CoresDeathTest, AreNotLostWhenOpenmpBindsTheMainThread) {
  if (platform::allowed_cores().size() < 2) GTEST_SKIP() << "it needs two cores";
  const auto check = [] {
    const std::vector<int> before = platform::allowed_cores();
    const test::ScopedVariable bind("OMP_PROC_BIND", "true");
    // It comes with GCC.
    ASSERT_NE(dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL), nullptr);
    EXPECT_EQ(cores_of_this_thread(), 1);
    EXPECT_EQ(platform::allowed_cores(), before);
    const Promise<int> cores;
    start_thread("test", [cores] { cores.set_value(cores_of_this_thread()); });
    EXPECT_EQ(cores.future().get(), before.size());
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST(CoresDeathTest, AreStillLimitedByAMaskThatWasSetBeforeOpenmpStarted) {
  const auto check = [] {
    const std::vector<int> one = {platform::allowed_cores().back()};
    platform::pin_this_thread(one);
    const test::ScopedVariable bind("OMP_PROC_BIND", "true");
    dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL);
    EXPECT_EQ(platform::allowed_cores(), one);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

}  // namespace
}  // namespace headrace

#endif
