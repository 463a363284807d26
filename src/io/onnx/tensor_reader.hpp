#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/blob.hpp"
#include "graph/type.hpp"
#include "io/file.hpp"
#include "io/onnx/proto.hpp"

namespace headrace::onnx {

/// Nothing for an element type that Headrace lacks.
std::optional<DType> find_dtype(std::int64_t data_type);
int data_type_of(DType dtype);
/// By its name in any case, or 0.
int data_type_named(std::string_view name);
/// ONNX's name for an element type.
std::string type_name(std::int64_t data_type);

/// Gets the elements of a model's tensors, wherever it keeps them.
class TensorReader {
 public:
  /// `model` is the `FileImage` of `file`, or a whole model if that is null. `threads` is as for
  /// `parallel_for`.
  TensorReader(std::string_view model, const io::InputFile* file, std::size_t threads = 1)
      : model_(model), file_(file), threads_(threads), file_bytes_(model.size()) {}

  /// Throws `unsupported` for an element type that Headrace lacks.
  static ir::Type type(const TensorProto& tensor);
  std::shared_ptr<const Blob> read(const TensorProto& tensor);
  /// The same, but the elements may be missing until `finish_reads`, which uses several threads.
  std::shared_ptr<const Blob> start_read(const TensorProto& tensor);
  void finish_reads();
  /// After the last read: throws if somebody has written to the files meanwhile.
  void check_unchanged() const;
  /// The files that have been read, as the model names them.
  const std::set<std::string>& locations() const { return locations_; }
  /// Throws once the model has named far more bytes than its files hold.
  void count_bytes(std::size_t bytes);

 private:
  struct Piece {
    const io::InputFile* file;
    std::size_t file_offset;
    std::shared_ptr<Blob> blob;
    std::size_t offset, size;
  };

  std::shared_ptr<Blob> queue_read(const io::InputFile& file, std::size_t offset,
                                   std::size_t bytes);
  std::shared_ptr<Blob> read_external(const TensorProto& tensor, std::size_t bytes);
  std::shared_ptr<Blob> read_raw(std::string_view raw);

  std::string_view model_;
  const io::InputFile* file_;
  std::size_t threads_;
  std::optional<io::InputFile> external_;  // The last one used: there may be one for each tensor.
  std::string location_;                   // How the model names that one.
  std::set<std::filesystem::path> externals_;
  std::set<std::string> locations_;
  std::size_t file_bytes_, bytes_read_ = 0;
  std::vector<Piece> queued_;
};

}  // namespace headrace::onnx
