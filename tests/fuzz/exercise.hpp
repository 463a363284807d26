#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace headrace::fuzz {

/// Takes the bytes as far as they go through a reader: "onnx", "npy", "npz", "pb", or "external"
/// for a model that is loaded by its path, beside a file of weights. A model is compiled, planned
/// and, if it is small, run. Any `Error` is a fair answer but an internal one, which this lets
/// through like all other exceptions. Gives whether the bytes were accepted.
bool exercise(std::string_view reader, std::span<const std::byte> bytes);

}  // namespace headrace::fuzz
