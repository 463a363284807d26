#include "driver/kernel_cache.hpp"

#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "headrace/log.hpp"
#include "support/new_process.hpp"
#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

namespace fs = std::filesystem;
using driver::KernelCache;

class KernelCacheTest : public ::testing::Test {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder.path()), {}}; }

  const test::ScratchFolder folder;
  const KernelCache cache{folder.path()};
};

TEST_F(KernelCacheTest, EveryPartOfARequestChangesTheKey) {
  const std::set<std::string> keys = {
      KernelCache::key("v1", "k", "s", {}),         KernelCache::key("v2", "k", "s", {}),
      KernelCache::key("v1", "j", "s", {}),         KernelCache::key("v1", "k", "t", {}),
      KernelCache::key("v1", "k", "s", {"a", "b"}), KernelCache::key("v1", "k", "s", {"a\nb"})};
  EXPECT_EQ(keys.size(), 6);
}

TEST_F(KernelCacheTest, SourceThatReadsOtherFilesIsNotKept) {
  cache.store(KernelCache::key("v", "k", "#include \"mine.h\"", {}), "code");
  cache.store(KernelCache::key("v", "k", "s", {"--pre-include=mine.h"}), "code");
  EXPECT_TRUE(files().empty());
}

TEST_F(KernelCacheTest, NoDamageToAnEntryGoesUnnoticed) {
  const std::string code("co\0de", 5);
  cache.store("key", code);
  EXPECT_EQ(cache.load("key"), code);
  EXPECT_FALSE(cache.load("other"));
  const std::string name = test::text_of(files().at(0).filename());
  const std::string entry = folder.read(name);
  for (std::size_t at = 0; at < entry.size(); ++at) {
    std::string changed = entry;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, entry.substr(0, at), entry + 'x'}) {
      folder.write(name, damaged);
      EXPECT_FALSE(cache.load("key")) << "at " << at;
    }
  }
  cache.store("key", code);
  EXPECT_EQ(cache.load("key"), code);
}

TEST_F(KernelCacheTest, AReaderNeverMeetsAHalfWrittenEntry) {
  const std::string code(100'000, 'c');
  cache.store("key", code);
  const std::jthread writer([&](std::stop_token stop) {
    while (!stop.stop_requested()) cache.store("key", code);
  });
  for (int round = 0; round < 200; ++round) ASSERT_TRUE(cache.load("key") == code);
}

TEST_F(KernelCacheTest, PastItsLimitTheEntryUnusedForLongestGoesAndOtherFilesStay) {
  const KernelCache small(folder.path(), 2500);
  const std::string code(1000, 'c');
  folder.write("notes.kernel", code + code + code);
  small.store("old but used", code);
  small.store("unused", code);
  for (const fs::path& file : files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  EXPECT_TRUE(small.load("old but used"));
  small.store("new", code);
  EXPECT_TRUE(small.load("old but used"));
  EXPECT_TRUE(small.load("new"));
  EXPECT_FALSE(small.load("unused"));
  EXPECT_TRUE(fs::exists(folder / "notes.kernel"));
}

TEST_F(KernelCacheTest, TheEnvironmentMovesOrDisablesIt) {
  const auto store = [] { KernelCache::from_environment().store("key", "code"); };
  const ScopedVariable home(test::on_windows ? "LOCALAPPDATA" : "HOME", folder.path());
  const ScopedVariable xdg("XDG_CACHE_HOME", std::nullopt);
  const ScopedVariable root("HEADRACE_CACHE_DIR", std::nullopt);
  const ScopedVariable off("HEADRACE_KERNEL_CACHE", "off");
  store();
  EXPECT_TRUE(files().empty());
  EXPECT_FALSE(KernelCache::from_environment().load("key"));
  const ScopedVariable moved("HEADRACE_KERNEL_CACHE", folder / "moved");
  store();
  EXPECT_TRUE(KernelCache(folder / "moved").load("key"));
  if (!test::on_windows) {
    EXPECT_EQ(fs::status(folder / "moved").permissions(), fs::perms::owner_all);
  }
  const ScopedVariable unset("HEADRACE_KERNEL_CACHE", std::nullopt);
  store();
  const char* const caches = test::on_windows ? "." : test::on_linux ? ".cache" : "Library/Caches";
  EXPECT_TRUE(KernelCache(folder / caches / "headrace/kernels").load("key"));
}

using KernelCacheDeathTest = KernelCacheTest;

TEST_F(KernelCacheDeathTest, AFullOrUnwritableFolderIsOnlyLogged) {
  const auto store_in_vain = [&] {
    std::string log;
    set_logger([&](LogLevel, std::string_view message) { log += message; }, LogLevel::debug);
    if (test::with_file_size_limit(4096, [&] { cache.store("key", std::string(8192, 'c')); })) {
      EXPECT_TRUE(mentions(log, {"too large"}));
    }
    EXPECT_TRUE(files().empty());
    KernelCache(folder.write("file", "") / "below").store("key", "code");
    EXPECT_TRUE(mentions(log, {"cannot make", "below", "HEADRACE_KERNEL_CACHE"}));
    fs::remove_all(folder.path());
  };
  EXPECT_IN_NEW_PROCESS(store_in_vain);
}

}  // namespace
}  // namespace headrace::test
