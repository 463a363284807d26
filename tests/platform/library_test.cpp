#include "platform/library.hpp"

#include "driver/cuda/toolkit.hpp"
#include "platform/vendor_files.hpp"
#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using platform::Library;
using test::ScopedVariable;

class Libraries : public ::testing::Test {
 protected:
  static std::filesystem::path install_as(const std::filesystem::path& file) {
    create_directories(file.parent_path());
    copy_file(path_of(HEADRACE_SAMPLE_LIBRARY), file);
    return file;
  }

  const ScratchFolder folder;
};

TEST_F(Libraries, OpenByPathAndGiveTheirFunctionsAndTheirFile) {
  const std::filesystem::path file = install_as(folder / "образец.plugin");
  const Library library = Library::open(file);
  int (*twice)(int) = nullptr;
  ASSERT_TRUE(library.find("sample_twice", twice)) << library.problem();
  EXPECT_EQ(twice(21), 42);
  EXPECT_EQ(Library::file_that_holds(library.symbol("sample_twice")).filename(), file.filename());
  EXPECT_FALSE(library.find("sample_thrice", twice));
}

TEST_F(Libraries, ThatAreMissingOrDamagedSayWhichAndHaveNoSymbols) {
  for (const auto& file : {folder / "нет.plugin", folder.write("壊れた.plugin", "text")}) {
    const Library library = Library::open(file);
    EXPECT_FALSE(library);
    EXPECT_TRUE(test::mentions(library.problem(), {text_of(file.filename())}));
    EXPECT_EQ(library.symbol("malloc"), nullptr);
  }
  EXPECT_TRUE(test::mentions(Library::open_framework("Nothing").problem(), {"Nothing"}));
}

TEST_F(Libraries, AreFoundThroughPathOnWindowsButNotInTheCurrentFolder) {
  if (!on_windows) GTEST_SKIP() << "other loaders read their search path when the process starts";
  install_as(folder / "on-path.dll");
  const std::filesystem::path before = std::filesystem::current_path();
  current_path(folder.path());
  EXPECT_FALSE(Library::open("on-path.dll"));
  current_path(before);
  const ScopedVariable path("PATH", ".;" + text_of(folder.path()));
  EXPECT_TRUE(Library::open("on-path.dll"));
}

TEST_F(Libraries, OfCudaAreFoundOnWindowsAsEachInstallerLaysThemOut) {
  if (!on_windows) GTEST_SKIP() << "the doctor suite does this with the stand-in";
  struct Layout {
    const char *variable, *below;
    std::string file, installed_as;
  };
  const Layout layouts[] = {
      {"CUDA_PATH", "bin", platform::nvrtc_file(12), "nvrtc64_120_0.dll"},
      {"CUDA_PATH", "bin/x64", platform::nvrtc_file(13), "nvrtc64_130_0.dll"},
      {"CONDA_PREFIX", "Library/bin", platform::cublas_lt_file(12), "cublasLt64_12.dll"},
      {"VIRTUAL_ENV", "Lib/site-packages/nvidia/cuda_nvrtc/bin",
       platform::nvrtc_builtins_file(12, 4), "nvrtc-builtins64_124.dll"},
      {"CUDA_HOME", "nvidia/cu13/bin/x86_64", platform::cublas_lt_file(13), "cublasLt64_13.dll"},
      {"ProgramFiles", "NVIDIA/CUDNN/v9.8/bin/12.8", platform::cudnn_file("cudnn", 9),
       "cudnn64_9.dll"},
      {"ProgramFiles", "NVIDIA GPU Computing Toolkit/CUDA/v12.6/bin",
       platform::cudnn_file("cudnn_ops", 9), "cudnn_ops64_9.dll"}};
  for (const Layout& layout : layouts) {
    const ScratchFolder root;
    install_as(root / layout.below / layout.installed_as);
    const ScopedVariable named(layout.variable, root.path());
    bool found = false;
    driver::cuda::search_toolkits({layout.file}, [&](const driver::cuda::ToolkitLibrary& library) {
      return found = library.symbol("sample_twice") != nullptr;
    });
    EXPECT_TRUE(found) << layout.below;
  }
}

}  // namespace
}  // namespace headrace::test
