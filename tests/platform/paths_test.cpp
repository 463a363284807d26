#include "platform/paths.hpp"

#include "base/atomic_file.hpp"
#include "base/cache_folder.hpp"
#include "io/file.hpp"
#include "platform/process.hpp"
#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

const std::string many_scripts = "модель 模型 نموذج 🌊";

void write_text(const std::filesystem::path& path, std::string_view text) {
  write_atomically(path, {std::as_bytes(std::span(text))});
}

TEST(Paths, CrossToTextAndBackInAnyScript) {
  EXPECT_EQ(platform::to_path(many_scripts), path_of(many_scripts));
  EXPECT_EQ(platform::to_text(path_of(many_scripts)), many_scripts);
  EXPECT_EQ(platform::to_text({}), "");
}

TEST(Paths, ComeFromTheEnvironmentInAnyScriptAndOfAnyLength) {
  const std::string value = many_scripts + std::string(1000, 'x');
  const test::ScopedVariable chosen("HEADRACE_CACHE_DIR", value);
  EXPECT_EQ(platform::environment_variable("HEADRACE_CACHE_DIR"), value);
  EXPECT_EQ(cache_folder(), path_of(value) / "");
  EXPECT_EQ(platform::environment_variable("HEADRACE_NO_SUCH_VARIABLE"), std::nullopt);
}

TEST(Paths, ThatWindowsWouldMisreadAreMadePlainOnlyThere) {
  const std::pair<std::string, std::string> names[] = {
      {"output:0", "output_0"},    {"a<b>|?*\"", "a_b_____"}, {"nul", "_nul"},
      {"COM1.bias", "_COM1.bias"}, {"console", "console"},    {many_scripts, many_scripts}};
  for (const auto& [name, plain] : names) {
    EXPECT_EQ(platform::plain_file_name(name), on_windows ? plain : name);
  }
}

TEST(Files, HoldEveryByteUnderAPathBeyond260Characters) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder / (std::string(220, 'n') + many_scripts);
  const std::string bytes("a\r\nb\n\x1a\0c", 8);
  write_text(file, "old");
  write_text(file, bytes);
  EXPECT_EQ(io::InputFile(file).start(), bytes);
}

TEST(Files, ThatAreDroppedOrOnlyCheckedLeaveTheFolderAsItWas) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder.write(many_scripts, "old");
  AtomicFile(file).write(std::as_bytes(std::span("new")));
  check_writable("write", folder / "other");
  EXPECT_EQ(folder.read(many_scripts), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, AreNamedInErrorsInAnyScript) {
  const ScratchFolder folder;
  EXPECT_FAILS(io::InputFile(folder / many_scripts), not_found, many_scripts, "No such file");
  EXPECT_FAILS(write_text(folder / many_scripts / "below", ""), not_found, many_scripts);
  EXPECT_FAILS(write_text(folder.path(), ""), io_error, text_of(folder.path()), "Is a directory");
  EXPECT_FAILS(io::InputFile(folder.path()), invalid_argument, "it is a folder");
}

TEST(Files, ThatAreDevicesAreWrittenToAndNotReplaced) {
  const std::filesystem::path nothing = on_windows ? "NUL" : "/dev/null";
  AtomicFile file(nothing, AtomicFile::Order::any);
  file.write(std::as_bytes(std::span("abc")));
  EXPECT_EQ(file.seek(-1, SEEK_CUR), 3);
  file.commit();
  EXPECT_FAILS(io::InputFile{nothing}, invalid_argument, "not a regular file");
}

}  // namespace
}  // namespace headrace::test
