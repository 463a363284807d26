#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "io/file.hpp"

namespace headrace::onnx {

/// A private copy of an ONNX file, without the raw data of its large tensors. Those read as zeros
/// and take no memory: `TensorReader` brings them from the file straight to where they will stay.
class FileImage {
 public:
  enum class Message { model, function, graph, node, attribute, tensor };
  /// Raw data of at least this size may be left out.
  static constexpr std::size_t least_left_out = 4096;

  /// Where the file is not a valid `root`, enough of it is there for a parser to say so.
  FileImage(const io::InputFile& file, Message root);

  std::string_view bytes() const { return {start_.get(), file_.size()}; }
  /// Frees the tensors that are lists of numbers, outside subgraphs. Parsing has copied them.
  void drop_lists();

 private:
  struct Unmap {
    std::size_t size;
    void operator()(char* start) const;
  };

  void load(std::size_t begin, std::size_t end);
  void load_message(Message message, std::size_t begin, std::size_t end, int depth,
                    bool in_subgraph);

  const io::InputFile& file_;
  std::unique_ptr<char, Unmap> start_;
  std::size_t loaded_until_ = 0;
  std::vector<std::pair<std::size_t, std::size_t>> lists_;
};

}  // namespace headrace::onnx
