#pragma once

// The files of demo/, which the build compiles in.

#include <cstddef>
#include <span>

namespace headrace::cli {

std::span<const std::byte> digits_onnx();
std::span<const std::byte> test_images_npy();
std::span<const std::byte> test_labels_npy();

}  // namespace headrace::cli
