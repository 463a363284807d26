#pragma once

#include <filesystem>
#include <string>

namespace headrace::onnx {

/// The real path of a file that a model names. Throws unless it lies in or below the model's
/// folder. If the model is itself a link, the folder that it leads to counts too, since a Hugging
/// Face cache keeps all the files of a model there.
std::filesystem::path find_external_data(const std::filesystem::path& model,
                                         const std::string& location);

}  // namespace headrace::onnx
