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
      file, testing::StartsWith(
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

TEST(Npy, LeavesNothingBehindWhenWritingFails) {
  const ScratchFolder folder;
  create_directory(folder / "taken.npy");
  EXPECT_TRUE(fails(ErrorCode::io_error, "cannot write",
                    [&] { save_npy(folder / "taken.npy", floats({1})); }));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace headrace::test
