#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <random>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "headrace/npy.hpp"
#include "model.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

struct Assignment {
  const ValueInfo* input = nullptr;
  std::string value;
};

// Both names and paths may hold an equals sign, so the model's names decide where to split.
Assignment parse_assignment(const Model& model, std::string_view flag, const std::string& option) {
  const ValueInfo* longest = nullptr;
  for (const ValueInfo& input : model.inputs) {
    if (option.starts_with(input.name + '=') &&
        (longest == nullptr || input.name.size() > longest->name.size())) {
      longest = &input;
    }
  }
  if (longest != nullptr) return {longest, option.substr(longest->name.size() + 1)};

  const std::size_t equals = option.find('=');
  std::error_code ignored;
  if (model.inputs.size() == 1 &&
      (equals == std::string::npos || std::filesystem::exists(option, ignored))) {
    return {model.inputs.data(), option};
  }
  const std::string names =
      quoted_list(model.inputs, [](const ValueInfo& input) { return input.name; });
  if (equals == std::string::npos)
    reject("{} {}: write NAME={}, where the model's inputs are: {}", flag, option, option, names);
  reject("{} {}: \"{}\" is not an input of the model, whose inputs are: {}", flag, option,
         option.substr(0, equals), names);
}

Shape parse_shape(const std::string& option, std::string_view text) {
  Shape shape;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    const bool separated = shape.empty() || *at == 'x' || *at == ',';
    if (!shape.empty()) ++at;
    const auto [next, error] = std::from_chars(at, end, shape.emplace_back());
    if (!separated || error != std::errc() || shape.back() < 0) {
      reject("--shape {}: \"{}\" is not a shape such as 1x3x224x224", option, text);
    }
    at = next;
  }
  return shape;
}

using NamedSizes = std::map<std::string, std::int64_t>;

void learn_sizes(const ValueInfo& input, const Shape& shape, NamedSizes& sizes) {
  if (!input.shape || input.shape->size() != shape.size()) return;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (const std::string& name = (*input.shape)[axis].name(); !name.empty())
      sizes.emplace(name, shape[axis]);
  }
}

Shape default_shape(const ValueInfo& input, const NamedSizes& sizes) {
  if (!input.shape)
    reject("the model gives no shape for input \"{0}\": add --shape {0}=SIZES", input.name);
  Shape shape;
  bool guessed = false;
  for (const Dimension& dimension : *input.shape) {
    const auto named = sizes.find(dimension.name());
    guessed |= !dimension.size() && named == sizes.end();
    shape.push_back(dimension.size().value_or(named != sizes.end() ? named->second : 1));
  }
  if (guessed) {
    note(fmt::format("input \"{}\" is {}; using {} (choose with --shape)", input.name,
                     to_string(*input.shape), to_string(shape)));
  }
  return shape;
}

// Integers are 0 or 1, which is valid as a mask, a token and an index alike.
Tensor generate(DType dtype, const Shape& shape, std::mt19937_64& generator) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  std::normal_distribution<float> normal;
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    for (T& element : tensor.span<T>()) {
      if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(generator() % 2);
      } else {
        element = static_cast<T>(normal(generator));
      }
    }
  });
  return tensor;
}

}  // namespace

Feeds read_inputs(const Model& model, const std::vector<std::string>& options) {
  Feeds feeds;
  for (const std::string& option : options) {
    const auto [input, path] = parse_assignment(model, "--input", option);
    if (feeds.contains(input->name)) reject("input \"{}\" is given twice", input->name);
    feeds[input->name] = load_npy(path);
  }
  return feeds;
}

void generate_inputs(const Model& model, const std::vector<std::string>& options,
                     std::uint64_t seed, Feeds& feeds) {
  std::map<std::string, Shape> shapes;
  NamedSizes sizes;
  for (const std::string& option : options) {
    const auto [input, text] = parse_assignment(model, "--shape", option);
    if (feeds.contains(input->name) || shapes.contains(input->name))
      reject("input \"{}\" is given twice", input->name);
    learn_sizes(*input, shapes[input->name] = parse_shape(option, text), sizes);
  }
  for (const ValueInfo& input : model.inputs) {
    if (feeds.contains(input.name)) learn_sizes(input, feeds.at(input.name).shape(), sizes);
  }
  std::mt19937_64 generator(seed);
  for (const ValueInfo& input : model.executable.inputs()) {
    if (feeds.contains(input.name)) continue;
    const auto given = shapes.find(input.name);
    feeds[input.name] =
        generate(input.dtype, given != shapes.end() ? given->second : default_shape(input, sizes),
                 generator);
  }
}

}  // namespace headrace::cli
