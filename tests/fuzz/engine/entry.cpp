// What libFuzzer calls. HEADRACE_FUZZ names the reader.

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "fuzz/engine/mutate.hpp"
#include "fuzz/exercise.hpp"

namespace {

std::string_view reader() {
  static const char* const name = std::getenv("HEADRACE_FUZZ");
  return name != nullptr ? name : "onnx";
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto start = std::chrono::steady_clock::now();
  headrace::fuzz::exercise(reader(), std::as_bytes(std::span(data, size)));
  // A slow input is tried but not kept, or its like would take all the time.
  return std::chrono::steady_clock::now() - start > std::chrono::milliseconds(30) ? -1 : 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  namespace fuzz = headrace::fuzz;
  std::minstd_rand random(seed);
  std::string bytes(reinterpret_cast<const char*>(data), size);
  const bool is_protobuf = reader() != "npy" && reader() != "npz";
  const bool by_fields = is_protobuf && random() % 8 != 0;
  bytes = by_fields ? fuzz::mutate_message(bytes, random) : fuzz::mutate_bytes(bytes);
  if (reader() == "npz" && random() % 8 != 0) fuzz::repair_checksum(bytes);
  size = std::min(bytes.size(), most);
  std::memcpy(data, bytes.data(), size);
  return size;
}
// NOLINTEND(readability-identifier-naming)
