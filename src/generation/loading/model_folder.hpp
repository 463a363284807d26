#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace headrace::generation {

/// What a model's folder says of its decoder.
struct ModelFolder {
  std::filesystem::path decoder;
  std::optional<std::int64_t> context_length = {}, head_depth = {};
  /// If the rotary table for long sequences follows the usual one: how many rows that has.
  std::optional<std::int64_t> long_table_offset = {};
  std::vector<std::int64_t> end_tokens = {};
  // The names of the decoder's inputs, and of its output.
  std::string tokens = "input_ids", mask = "attention_mask", positions = "position_ids";
  std::string logits = "logits";
};

/// Finds the decoder, unless `path` is one, and reads the configuration files beside it.
ModelFolder read_model_folder(const std::filesystem::path& path);

}  // namespace headrace::generation
