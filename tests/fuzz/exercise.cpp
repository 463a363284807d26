#include "fuzz/exercise.hpp"

#include <chrono>

#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"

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

void exercise_model(std::span<const std::byte> bytes) {
  static const Context context("cpu", {.memory_limit = 16 * small, .threads = 1});
  const Graph graph = load_onnx(bytes, {.threads = 1});
  // The length chooses, so that a kept input always takes the same way.
  plan_and_run(graph.compile(context, {.optimize = bytes.size() % 4 != 0}));
}

}  // namespace

bool exercise(std::string_view reader, std::span<const std::byte> bytes) try {
  if (reader == "onnx") {
    exercise_model(bytes);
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
