#include "executor/group/batch.hpp"

#include <algorithm>
#include <vector>

#include "base/blob.hpp"
#include "base/fail.hpp"
#include "base/size_name.hpp"
#include "executor/feeds.hpp"
#include "runtime/access.hpp"

namespace headrace::detail {
namespace {

// Empty if the first axis has no name.
std::string_view first_axis_name(const ValueInfo& info) {
  return info.shape && !info.shape->empty() ? size_name(info.shape->front()) : std::string_view();
}

void check_batch_axis(std::string_view role, const ValueInfo& info, std::string_view batch) {
  const std::string_view name = first_axis_name(info);
  const bool elsewhere = !batch.empty() && info.shape &&
                         std::ranges::count(*info.shape, batch, &Dimension::name) > (name == batch);
  if (elsewhere) {
    reject("cannot split a batch: {} \"{}\" is {}, with {} on an axis other than its first", role,
           info.name, describe(info), batch);
  }
  if (!name.empty() && !batch.empty() && name != batch) {
    reject("cannot split a batch: {} \"{}\" is {}, whose first axis is not {}", role, info.name,
           describe(info), batch);
  }
}

Tensor join(std::string_view name, const std::vector<Tensor>& pieces) {
  Shape shape = pieces.front().shape();
  shape[0] = 0;
  for (const Tensor& piece : pieces) {
    const Shape& sizes = piece.shape();
    if (!std::equal(sizes.begin() + 1, sizes.end(), shape.begin() + 1, shape.end())) {
      reject("cannot join a batch: output \"{}\" is {} in one part and {} in another", name,
             to_string(pieces.front().shape()), to_string(sizes));
    }
    shape[0] += sizes[0];
  }
  const DType dtype = pieces.front().dtype();
  const auto blob = std::make_shared<Blob>(shape.element_count() * size_of(dtype));
  std::byte* end = blob->data();
  for (const Tensor& piece : pieces) end = std::ranges::copy(piece.bytes(), end).out;
  return Tensor::wrap(wrap_host_memory(blob->data(), blob->size(), blob), dtype, std::move(shape));
}

}  // namespace

bool is_batched(const ValueInfo& input) {
  return !input.shape || (!input.shape->empty() && !input.shape->front().size());
}

void check_splittable(std::span<const ValueInfo> inputs, std::span<const ValueInfo> outputs) {
  if (std::ranges::none_of(inputs, is_batched))
    reject("cannot split a batch: the model has no input whose first size is free");
  std::string_view batch;
  for (const ValueInfo& input : inputs) {
    if (batch.empty()) batch = first_axis_name(input);
  }
  for (const ValueInfo& input : inputs) check_batch_axis("input", input, batch);
  for (const ValueInfo& output : outputs) {
    if (!is_batched(output)) {
      reject("cannot split a batch: output \"{}\" is {}, whose first axis is not the batch",
             output.name, describe(output));
    }
    check_batch_axis("output", output, batch);
  }
}

std::int64_t count_rows(std::span<const ValueInfo> inputs, std::span<const Tensor> feeds) {
  const ValueInfo* first = nullptr;
  std::int64_t rows = 0;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_batched(inputs[index])) continue;
    const Shape& shape = feeds[index].shape();
    if (shape.empty()) reject("cannot split a batch: input \"{}\" has no axis", inputs[index].name);
    if (first == nullptr) {
      first = &inputs[index];
      rows = shape[0];
    } else if (shape[0] != rows) {
      reject("cannot split a batch: input \"{}\" has {} rows, but input \"{}\" has {}", first->name,
             rows, inputs[index].name, shape[0]);
    }
  }
  return rows;
}

Tensor slice_rows(const Tensor& tensor, std::int64_t first_row, std::int64_t rows) {
  Shape shape = tensor.shape();
  if (rows == shape[0]) return tensor;
  const std::size_t row_bytes = tensor.size_in_bytes() / shape[0];
  shape[0] = rows;
  return Tensor::wrap(tensor.buffer().slice(first_row * row_bytes, rows * row_bytes),
                      tensor.dtype(), std::move(shape));
}

void check_rows(const Results& results, std::int64_t rows) {
  for (const auto& [key, tensor] : results) {
    if (tensor.shape().empty() || tensor.shape()[0] != rows) {
      reject(
          "cannot join a batch: output \"{}\" is {} for {} rows, so its first axis is not the "
          "batch",
          key.name(), to_string(tensor.shape()), rows);
    }
  }
}

Results join_rows(const std::map<std::int64_t, Results>& parts) {
  const Results& first = parts.begin()->second;
  if (parts.size() == 1) return first;
  std::vector<Results::Entry> joined(first.begin(), first.end());
  for (std::ptrdiff_t output = 0; output < std::ssize(joined); ++output) {
    std::vector<Tensor> pieces;
    pieces.reserve(parts.size());
    for (const auto& [row, results] : parts) pieces.push_back(results.begin()[output].second);
    joined[output].second = join(joined[output].first.name(), pieces);
  }
  return Results(std::move(joined));
}

}  // namespace headrace::detail
