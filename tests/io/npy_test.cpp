#include "headrace/npy.hpp"

#include "support/scratch_folder.hpp"
#include "support/tensors.hpp"

namespace headrace::test {
namespace {

using namespace std::string_literals;

Tensor load(const std::string& header, const std::string& data, char version = 1) {
  std::string file = "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size());
  file.append(version == 1 ? 1 : 3, '\0');
  file += header + data;
  return load_npy(std::as_bytes(std::span(file)));
}

TEST(Npy, WritesWhatNumPyReads) {
  const ScratchFolder folder;
  save_npy(folder / "a.npy", Tensor::from(std::vector<std::int16_t>{1, 258}));
  const std::string file = folder.read("a.npy");
  EXPECT_THAT(
      file, ::testing::StartsWith(
                "\x93NUMPY\1\0\x76\0{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }  "s));
  EXPECT_EQ(file.substr(127), "\n\1\0\2\1"s);
}

TEST(Npy, KeepsEveryTypeAndShape) {
  const ScratchFolder folder;
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{2, 3}}) {
      const Tensor tensor = Tensor::zeros(static_cast<DType>(code), shape);
      for (std::size_t at = 0; at < tensor.size_in_bytes(); at += 3)
        tensor.bytes()[at] = std::byte{1};
      save_npy(folder / "a.npy", tensor);
      const Tensor back = load_npy(folder / "a.npy");
      EXPECT_EQ(back.dtype(), tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype());
      EXPECT_TRUE(holds(back, shape, numbers(tensor), 0));
    }
  }
}

TEST(Npy, ReadsOtherByteOrdersMemoryOrdersAndVersions) {
  EXPECT_TRUE(holds(load("{'descr': '>u2', 'fortran_order': False, 'shape': (2L,)}", "\0\1\1\0"s),
                    {2}, {1, 256}));
  EXPECT_TRUE(
      holds(load(R"({"shape":(2,3),"fortran_order":True,"descr":"|u1"})", "\1\4\2\5\3\6", 2),
            {2, 3}, {1, 2, 3, 4, 5, 6}));
}

TEST(Npy, NamesWhatIsWrong) {
  const auto with = [](const std::string& type, const std::string& shape) {
    return [=] {
      load("{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}", "12345");
    };
  };
  EXPECT_TRUE(rejects("truncated: f32 [2] takes 8 bytes, but there are 5", with("'<f4'", "(2,)")));
  EXPECT_TRUE(fails(ErrorCode::unsupported, "pickled objects", with("'|O'", "(1,)")));
  EXPECT_TRUE(fails(ErrorCode::unsupported, "'c8'", with("'<c8'", "(1,)")));
  EXPECT_TRUE(rejects("records", with("[('a', '<f4')]", "(1,)")));
  EXPECT_TRUE(rejects("negative", with("'<f4'", "(-1,)")));
  EXPECT_TRUE(rejects("too many elements", with("'<f4'", "(4294967296, 4294967296)")));
  EXPECT_TRUE(rejects("is not valid", with("'<f4'", "(two,)")));
  EXPECT_TRUE(rejects("has no 'descr'", [] { load("{}  ", ""); }));
}

TEST(Npz, KeepsNamesAndTheirOrder) {
  const ScratchFolder folder;
  const TensorMap saved{{"z/ü", floats({1, 2})}, {"a", longs({}, {0, 3})}, {"", longs({7}, {})}};
  save_npz(folder / "a.npz", saved);
  const TensorMap back = load_npz(folder / "a.npz");
  ASSERT_EQ(back.size(), saved.size());
  for (auto entry = back.begin(); const auto& [key, tensor] : saved) {
    EXPECT_EQ(entry->first.name(), key.name());
    EXPECT_TRUE(agrees((entry++)->second, tensor, 0));
  }
  save_npz(folder / "a.npz", {});
  EXPECT_TRUE(load_npz(folder / "a.npz").empty());
}

TEST(Npz, ReadsWhatNumPyCompressed) {
  const TensorMap digits = load_npz(HEADRACE_SOURCE_DIR "/demo/training.npz");
  EXPECT_EQ(digits.at("images").shape(), Shape({1257, 1, 8, 8}));
  EXPECT_EQ(std::ranges::max(numbers(digits.at("labels"))), 9);
}

TEST(Npz, NoticesAnyTruncationAndAnyChangeOfAnArray) {
  const ScratchFolder folder;
  save_npz(folder / "a.npz", {{"a", floats({1, 2})}});
  std::string file = folder.read("a.npz");
  const auto first = [&](std::size_t size) {
    return [&, size] { load_npz(std::as_bytes(std::span(file).first(size))); };
  };
  for (std::size_t size = 2; size < file.size(); ++size)
    EXPECT_TRUE(rejects("truncated", first(size))) << size;
  file[file.find("PK\1\2") - 1] ^= 1;
  EXPECT_TRUE(rejects(R"(cannot read "a" in the archive: it is damaged)", first(file.size())));
}

TEST(Npy, LeavesNothingBehindWhenWritingFails) {
  const ScratchFolder folder;
  create_directory(folder / "taken.npy");
  EXPECT_TRUE(fails(ErrorCode::io_error, "cannot write",
                    [&] { save_npy(folder / "taken.npy", floats({1})); }));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace headrace::test
