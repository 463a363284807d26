#include "fuzz/exercise.hpp"

#include <chrono>

#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "headrace/tensor_file.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::fuzz {
namespace {

constexpr std::size_t small = std::size_t{1} << 20;

Shape some_shape(const ValueInfo& input) {
  Shape shape;
  for (const Dimension& each : input.shape.value_or(SymbolicShape{2, 3}))
    shape.push_back(each.size().value_or(2));
  return shape;
}

void plan_and_run(const Executable& model) {
  std::vector<std::pair<ValueKey, Shape>> shapes;
  for (const ValueInfo& input : model.inputs()) shapes.emplace_back(input.name, some_shape(input));
  if (model.prepare(shapes).arena_bytes > small) return;
  Feeds feeds;
  for (const ValueInfo& input : model.inputs()) {
    const Shape shape = some_shape(input);
    if (static_cast<std::size_t>(shape.element_count()) > small) return;
    feeds[input.name] = Tensor::zeros(input.dtype, shape);
  }
  model.run(feeds, {.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(50)});
}

void exercise_model(const Graph& graph, std::size_t length) {
  static const Context context("cpu", {.memory_limit = 16 * small, .threads = 1});
  // The length chooses, so that a kept input always takes the same way.
  plan_and_run(graph.compile(context, {.optimize = length % 4 != 0}));
}

// The bytes as a file, beside the external data that write_seeds.py counts on.
std::filesystem::path as_file(std::span<const std::byte> bytes) {
  static const test::ScratchFolder folder;
  if (!exists(folder / "weights")) folder.write("weights", std::string(256, '\1'));
  return folder.write("input",
                      std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

}  // namespace

bool exercise(std::string_view reader, std::span<const std::byte> bytes) try {
  if (reader == "onnx") {
    exercise_model(load_onnx(bytes, {.threads = 1}), bytes.size());
  } else if (reader == "external") {
    exercise_model(load_onnx(as_file(bytes), {.threads = 1}), bytes.size());
  } else if (reader == "pb") {
    load_tensors(as_file(bytes));
  } else if (reader == "npy") {
    load_npy(bytes);
  } else if (reader == "npz") {
    load_npz(bytes);
  } else {
    throw Error(ErrorCode::internal, "there is no reader " + std::string(reader));
  }
  return true;
} catch (const Error& error) {
  if (error.code() == ErrorCode::internal || error.code() == ErrorCode::unknown) throw;
  return false;
}

}  // namespace headrace::fuzz
