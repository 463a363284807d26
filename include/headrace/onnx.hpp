#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "headrace/graph.hpp"

namespace headrace {

/// Reads an ONNX model, with its external data. The graph has the model's inputs as placeholders,
/// its outputs as named outputs, and every other tensor under its name. It no longer needs the
/// files. A model that Headrace cannot run throws one `unsupported` error that lists all that is
/// missing.
Graph load_onnx(const std::filesystem::path& path);
/// The same, for a model in memory, which cannot have external data.
Graph load_onnx(std::span<const std::byte> bytes);

struct ModelInfo {
  std::string producer;
  std::int64_t opset = 0;  ///< Of the default domain.
  /// As the model declares them. Any whose type Headrace lacks is under `unsupported` instead.
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, std::size_t> operators;  ///< How many nodes of each there are.
  std::size_t weight_bytes = 0;
  /// All that keeps the model from loading, in words.
  std::vector<std::string> unsupported;
};

/// Describes a model, also one that Headrace cannot run. A damaged file throws as in `load_onnx`.
ModelInfo inspect_onnx(const std::filesystem::path& path);

/// The ONNX operators that can be loaded, in alphabetical order.
std::vector<std::string> onnx_operators();

}  // namespace headrace
