#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "headrace/dtype.hpp"

namespace headrace::ir {

using Index = std::int64_t;
using Indices = std::vector<Index>;

/// A size that is not known yet. Values below it are symbols, which the graph numbers.
constexpr Index unknown = -1;
constexpr bool is_known(Index size) { return size >= 0; }
/// Equal symbols are equal sizes, unless they are labels, which only carry a name. Labels are odd.
constexpr Index symbol(Index number, bool is_label) { return -2 * number - (is_label ? 3 : 2); }
constexpr Index symbol_number(Index size) { return -size / 2 - 1; }
/// Whether two sizes are sure to be equal.
constexpr bool same(Index a, Index b) { return a == b && (is_known(a) || a % 2 == 0); }
/// Whether two sizes are sure to differ.
constexpr bool differ(Index a, Index b) { return a != b && is_known(a) && is_known(b); }

/// What is known of a value before it is computed.
struct Type {
  DType dtype{};
  Indices sizes;
  bool ranked = true;  ///< If false, not even the number of axes is known.

  static Type unranked(DType dtype) { return {dtype, {}, false}; }
  static Type of_rank(DType dtype, Index rank) { return {dtype, Indices(rank, unknown)}; }

  Index rank() const { return std::ssize(sizes); }
  bool is_static() const;
  /// `unknown` unless the type is static.
  Index element_count() const;
  /// For a static type.
  std::size_t bytes() const { return element_count() * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

/// Whether two values are sure to have one shape.
bool same_shape(const Type& a, const Type& b);

/// Whether two lists of sizes have one length, and no pair in them is sure to differ.
bool may_be_equal(std::span<const Index> a, std::span<const Index> b);
/// `unknown` if any size is. Throws if the product is too large.
Index product(std::span<const Index> sizes);

/// NumPy's broadcast of two shapes. Throws if they are sure not to fit.
Indices broadcast(std::span<const Index> a, std::span<const Index> b);

/// Counts a negative axis from the end. Throws if it is out of range.
Index normalize_axis(Index axis, Index rank);
/// One flag for each axis. Throws if an axis is out of range or given twice.
std::vector<bool> axis_mask(std::span<const Index> axes, Index rank);

/// "[1,?,3]"
std::string describe_sizes(std::span<const Index> sizes);
/// "[1,-1,3]"
std::string describe_values(std::span<const Index> values);

}  // namespace headrace::ir
