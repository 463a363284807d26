#pragma once

// For operators that are written with the public builder's own functions.

#include <mutex>
#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "graph/graph_state.hpp"
#include "headrace/ops.hpp"

namespace headrace::compose {

using ir::Index;
using ir::Indices;
using Values = std::vector<Value>;

/// While it lives, all nodes that are added to the graph belong to one operator of the user's.
class Scope {
 public:
  /// For a node of a model or of the compiler. It also limits how many nodes may be added.
  Scope(detail::GraphState& graph, ir::OriginPointer origin);
  /// For a function of the builder. Within another scope it changes nothing.
  Scope(std::string_view op, const Value& anchor);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    graph_.origin = std::move(outer_);
    if (outer_parts_) graph_.parts_left = *outer_parts_;
  }

 private:
  detail::GraphState& graph_;
  const std::lock_guard<RecursiveMutex> lock_;
  ir::OriginPointer outer_;
  std::optional<std::size_t> outer_parts_;
};

/// The first handle that is not null. It throws, naming `op`, if there is none.
Value anchor_of(std::string_view op, const Values& values);

ir::Type type_of(const Value& x);
/// Throws `unsupported` if it is not known.
Index rank_of(const Value& x);
inline Indices sizes_of(const Value& x) { return type_of(x).sizes; }
/// The sizes, after checking the rank. `what` names the operand in the error.
Indices sizes_of(const Value& x, Index rank, std::string_view what);
inline Index axis_of(const Value& x, Index axis) { return ir::normalize_axis(axis, rank_of(x)); }
bool is_constant(const Value& x);
/// The value of a constant with one element, and otherwise nothing.
std::optional<double> scalar_of(const Value& x);
/// The elements of a constant; none for a null handle.
Indices integers_of(const Value& constant);
std::vector<double> numbers_of(const Value& constant);
/// The one element of an integer constant, or `fallback` for a null handle.
Index integer_of(const Value& constant, Index fallback = 0);

/// Null handles are operands that are left out.
Value node(ir::Op op, const Values& operands);
inline Value elementwise(ScalarOp op, const Values& operands) {
  return node(ir::Elementwise{op}, operands);
}
/// A new node with the value of `x`.
inline Value identity(const Value& x) { return cast(x, x.dtype()); }

// Constants, in the graph of `beside`.
Value scalar(const Value& beside, DType dtype, double number);
/// With the element type of `like`. Beside a 16-bit float it keeps f32's digits.
Value scalar_like(const Value& like, double number);
Value integers(const Value& beside, const Indices& elements);
Value integers(const Value& beside, const Indices& elements, const Indices& sizes);
Value numbers(const Value& beside, DType dtype, const std::vector<double>& elements,
              const Indices& sizes);

/// An implicit cast, or `x` itself if it has that type.
Value as(const Value& x, DType dtype);
/// f32 for 16-bit floats, so that an operator's own constants are not rounded. Anything but a float
/// is an error.
DType wide_type(const Value& x);
inline Value widened(const Value& x) { return as(x, wide_type(x)); }

// What follows works whether or not the rank of `x` is known, unless it says otherwise.

/// `x`, known from now on to have that rank. `what` names it in the error.
Value with_rank(const Value& x, Index rank, std::string_view what);
/// The list of the axes of `x` from `first` on.
Value axes_from(const Value& x, Index first);
/// The same for a norm, whose first axis must exist. A reduction over the list checks that.
Value normalized_axes(const Value& x, Index axis);
/// An i64 of rank 0.
Value size_along(const Value& x, Index axis);
/// 0, 1, 2 and so on, short of the i64 `count`.
Value iota(const Value& count);
/// The lengths as i64. One below 0 or over `most` fails the run.
Value checked_lengths(const Value& lengths, const Value& most);
/// The positions on one axis of `x`, shaped to broadcast against it.
Value positions(const Value& x, Index axis);
/// A list, shaped to broadcast along one axis of a tensor of that rank.
Value along(const Value& list, Index axis, Index rank);
Value along(const Value& list, Index axis, const Value& x);
/// A list with one element for each channel of `x`, shaped to broadcast along axis 1.
Value per_channel(const Value& list, const Value& x);
Value move_axis(const Value& x, Index from, Index to);
/// The part at one index of an axis, without that axis.
Value pick(const Value& x, Index axis, Index index);
/// Joins them along a new axis.
Value stack(Values parts, Index axis);
Value reversed(const Value& x, Index axis);
/// Pads one axis of `x` with `fill`, or crops it by a negative amount. The rank must be known.
Value pad_axis(const Value& x, Index axis, Index before, Index after, const Operand& fill = 0);
/// Makes one axis of that one and the next. The sizes must be known.
Value merge_with_next(const Value& x, Index axis);
/// A reshape in which a size of 0 stands for that of `x` on the same axis.
Value regroup(const Value& x, const Indices& sizes);

/// `first`, `first + 1` and so on, short of `end`.
Indices count_from(Index first, Index end);
/// The lists, one after the other.
Indices joined(std::initializer_list<Indices> lists);
/// The part of a list from `first` up to `end`, or to its end.
Indices part_of(const Indices& list, Index first, Index end = INT64_MAX);

}  // namespace headrace::compose
