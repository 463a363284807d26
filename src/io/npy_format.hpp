#pragma once

// The bytes of an .npy file, wherever they are kept.

#include <string>
#include <string_view>

#include "headrace/tensor.hpp"

namespace headrace::io {

/// An error says what is wrong with "it".
Tensor decode_npy(std::string_view file);

/// The file is the header, and then the tensor's bytes.
struct EncodedNpy {
  std::string header;
  Tensor elements;
};
/// It waits for the tensor.
EncodedNpy encode_npy(const Tensor& tensor);

}  // namespace headrace::io
