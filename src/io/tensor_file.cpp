#include "headrace/tensor_file.hpp"

#include "base/fail.hpp"
#include "headrace/npy.hpp"
#include "io/file.hpp"
#include "io/onnx/tensor_reader.hpp"
#include "io/recognize.hpp"

namespace headrace {
namespace {

// Protobuf has no signature. A tensor is what parses as one, and names an element type.
TensorMap read_onnx_tensor(io::InputFile& file) try {
  const std::string_view bytes = file.map();
  const std::optional<onnx::TensorProto> proto =
      io::recognize_format(bytes).empty() ? onnx::try_parse_tensor(bytes) : std::nullopt;
  if (!proto) {
    if (onnx::is_model(bytes)) reject("it is not a tensor, but an ONNX model");
    io::refuse_format("an .npy file, an .npz file or an ONNX tensor", bytes);
  }
  const ir::Type type = onnx::TensorReader::type(*proto);
  const std::shared_ptr<const Blob> data = onnx::TensorReader(bytes, &file).read(*proto);
  return {{proto->name, Tensor::from_bytes(type.dtype, type.sizes, {data->data(), data->size()})}};
} catch (const Error& error) {
  fail(error.code(), "cannot read {}: {}{}", file.path().string(),
       error.code() == ErrorCode::unsupported ? "Headrace lacks " : "", error.what());
}

}  // namespace

TensorMap load_tensors(const std::filesystem::path& path) {
  io::InputFile file(path);
  if (file.map().starts_with(io::npy_signature)) return {{"", load_npy(path)}};
  if (file.map().starts_with(io::zip_signature)) return load_npz(path);
  return read_onnx_tensor(file);
}

}  // namespace headrace
