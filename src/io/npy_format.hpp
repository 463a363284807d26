#pragma once

// The bytes of an .npy file, wherever they are kept. Errors say what is wrong with "it".

#include <memory>

#include "headrace/tensor.hpp"
#include "io/byte_stream.hpp"

namespace headrace::io {

struct NpyHeader {
  DType dtype{};
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

/// Reads no further than the header, and checks that the elements can follow it.
NpyHeader read_npy_header(ByteStream& file);
Tensor read_npy_elements(ByteStream& file, const NpyHeader& header);

/// The file of a tensor, made as it is read. It waits for the tensor. One that is on a device has a
/// copy on the host only while its elements are being read.
std::unique_ptr<ByteStream> encode_npy(const Tensor& tensor);

}  // namespace headrace::io
