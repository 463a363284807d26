// Files that somebody truncates or rewrites while they are being read.

#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "io/model_writer.hpp"
#include "io/npz.hpp"
#include "io/onnx/file_image.hpp"
#include "support/outcome.hpp"
#include "support/scratch_folder.hpp"
#include "support/tensors.hpp"

namespace headrace::test {
namespace {

class ChangingFile : public ::testing::Test {
 protected:
  static constexpr std::int64_t length = 20'000;

  /// y = x + a + b, with both weights far larger than a page.
  std::string adder() const {
    ModelWriter model;
    model.input("x", DType::f32, {length}).weight("a", a).weight("b", b);
    return model.node("Sum", {"x", "a", "b"}, {"y"}).output("y").bytes();
  }
  /// Calls `change` once the load has met its first weight.
  static void load_while(const std::filesystem::path& model, const std::function<void()>& change) {
    load_onnx(model, {.is_variable = [&](const ValueInfo&) {
                change();
                return false;
              }});
  }

  const ScratchFolder folder;
  const Tensor a = noise({length}), b = noise({length});
};

TEST_F(ChangingFile, AModelThatIsTruncatedFailsToLoad) {
  const std::filesystem::path model = folder.write("m.onnx", adder());
  EXPECT_FAILS(load_while(model, [&] { resize_file(model, 0); }), invalid_argument, "m.onnx",
               "truncated");
}

TEST_F(ChangingFile, AModelThatIsRewrittenDoesNotLoadAsAMixture) {
  const std::filesystem::path model = folder.write("m.onnx", adder());
  last_write_time(model, last_write_time(model) - std::chrono::hours(1));
  EXPECT_FAILS(load_while(model, [&] { folder.write("m.onnx", adder()); }), io_error,
               "was changed");
}

TEST_F(ChangingFile, AModelThatIsReplacedByRenamingStillLoads) {
  const std::filesystem::path model = folder.write("m.onnx", adder());
  std::error_code refusal;
  const auto replace = [&] {
    // On Windows, the usual way of renaming does not go over an open file.
    if (on_windows) rename(model, folder / "old", refusal);
    if (!refusal) rename(folder.write("new", "other"), model);
  };
  EXPECT_NO_THROW(load_while(model, replace));
  if (refusal) GTEST_SKIP() << "this system, like Wine, renames no file that is open";
}

TEST_F(ChangingFile, ExternalDataThatIsTruncatedFailsToLoad) {
  const std::filesystem::path data = folder.write("data", std::string(4 * length, '\0'));
  ModelWriter model;
  model.external_weight("a", {length}, "data", 0).node("Neg", {"a"}, {"y"}).output("y");
  EXPECT_FAILS(load_while(folder.write("m.onnx", model.bytes()), [&] { resize_file(data, 9); }),
               invalid_argument, "data is truncated");
}

TEST_F(ChangingFile, AnArrayThatIsTruncatedFailsToLoad) {
  save_npy(folder / "a.npy", a);
  const io::InputFile file(folder / "a.npy");
  io::FileStream stream(file);
  const io::NpyHeader header = io::read_npy_header(stream);
  resize_file(file.path(), 200);
  EXPECT_FAILS(io::read_npy_elements(stream, header), invalid_argument, "truncated");
}

TEST_F(ChangingFile, AnArchiveThatIsTruncatedFailsToLoad) {
  save_npz(folder / "stored.npz", {{"images", a}});
  copy_file(std::filesystem::path(HEADRACE_SOURCE_DIR "/demo/training.npz"),
            folder / "deflated.npz");
  for (const char* const name : {"stored.npz", "deflated.npz"}) {
    const io::NpzFile file(folder / name);
    resize_file(folder / name, 5000);
    EXPECT_FAILS(file.read("images"), invalid_argument, name);
  }
}

TEST_F(ChangingFile, TheCopyOfAModelLeavesOutLargeTensorsWhereverTheyLie) {
  const Tensor sevens = Tensor::from(std::vector<std::uint8_t>(200'000, 7));
  ModelWriter branch;
  branch.weight("inner", sevens).node("Identity", {"inner"}, {"kept"}).output("kept");
  ModelWriter model;
  model.input("c", DType::boolean, {}).weight("outer", sevens).listed_weight("listed", a);
  model.node("If", {"c"}, {"y"},
             {{"then_branch", branch.as_subgraph()}, {"else_branch", branch.as_subgraph()}});
  model.output("y").output("outer").output("listed");
  const io::InputFile file(folder.write("m.onnx", model.bytes()));
  const onnx::FileImage image(file, onnx::FileImage::Message::model);
  EXPECT_LT(std::ranges::count(image.bytes(), '\7'), 20'000);

  const Results results =
      load_onnx(file.path()).compile(default_context()).run({{"c", Tensor::scalar(true)}});
  EXPECT_TRUE(agrees(results.at("y"), sevens, 0));
  EXPECT_TRUE(agrees(results.at("outer"), sevens, 0));
  EXPECT_TRUE(agrees(results.at("listed"), a, 0));
}

TEST_F(ChangingFile, ADamagedModelIsRefusedAlikeFromItsFileAndFromMemory) {
  const std::string whole = adder();
  const std::size_t second = whole.find(std::string(reinterpret_cast<char*>(b.bytes().data()), 16));
  for (const std::size_t start : {std::size_t{0}, second - 30}) {
    for (std::size_t at = start; at < start + 60; ++at) {
      std::string bytes = whole;
      bytes[at] = static_cast<char>(bytes[at] ^ 0x85);
      const std::filesystem::path model = folder.write("m.onnx", bytes);
      EXPECT_EQ(test::outcome_of([&] { load_onnx(model); }).code(),
                test::outcome_of([&] { load_onnx(std::as_bytes(std::span(bytes))); }).code())
          << at;
    }
  }
}

}  // namespace
}  // namespace headrace::test
