#pragma once

// Cutting a batch into rows, and joining their results.

#include <cstdint>
#include <map>
#include <span>

#include "headrace/tensor_map.hpp"
#include "headrace/value.hpp"

namespace headrace::detail {

/// Whether an input is cut. Any other goes whole to each part.
bool is_batched(const ValueInfo& input);

/// Throws unless the declared shapes allow a batch to be split along its first axis.
void check_splittable(std::span<const ValueInfo> inputs, std::span<const ValueInfo> outputs);

/// The size of the batch, from a tensor for each input. Throws if they disagree.
std::int64_t count_rows(std::span<const ValueInfo> inputs, std::span<const Tensor> feeds);

/// Some rows of a tensor, with no copy.
Tensor slice_rows(const Tensor& tensor, std::int64_t first_row, std::int64_t rows);

/// Throws unless each result has this many rows.
void check_rows(const Results& results, std::int64_t rows);

/// Joins host results, which are keyed by their first rows.
Results join_rows(const std::map<std::int64_t, Results>& parts);

}  // namespace headrace::detail
