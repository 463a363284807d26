#include "io/onnx/containers/packed_sequence.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "graph/api/composite.hpp"

namespace headrace::onnx {

using namespace compose;

namespace {

std::vector<ir::Type> packed_types(const ir::Operands& in) {
  return {ir::Type::of_rank(in[0].dtype, 1), ir::Type::of_rank(DType::i64, 1)};
}

Value as_list(const Value& x) { return reshape(x, {-1}); }

void append_shape(Indices& list, const Indices& sizes) {
  limits::table_size(std::ssize(list));
  list.push_back(std::ssize(sizes));
  list.insert(list.end(), sizes.begin(), sizes.end());
}

/// A packed sequence whose shapes are known.
struct Unpacked {
  Unpacked(const Value& all, const Value& list)
      : elements(all), shapes(unpack_shapes(integers_of(list), type_of(all).element_count())) {
    for (const Shape& shape : shapes) starts.push_back(starts.back() + shape.element_count());
  }

  Index length() const { return std::ssize(shapes); }
  Value between(Index first, Index end) const {
    return slice(elements, 0, starts[first], starts[end]);
  }
  /// Where the run of tensors that have the shape of `first` ends.
  Index end_of_run(Index first) const {
    Index end = first;
    while (end < length() && shapes[end] == shapes[first]) ++end;
    return end;
  }
  /// Tensors of one shape, along a new first axis.
  Value stacked(Index first, Index end) const {
    return reshape(between(first, end), joined({{end - first}, shapes[first]}));
  }

  Value elements;
  std::vector<Shape> shapes;
  Indices starts = {0};
};

/// (x, bounds). Parts of one length move together.
struct CutSequence {
  Index axis = 0;
  bool unstacked = false;

  static constexpr std::size_t shape_operands = 1;
  static std::vector<ir::Type> infer(const ir::Operands& in) { return packed_types(in); }
  Values decompose(const Values& in) const {
    const Indices sizes = sizes_of(in[0]), bounds = integers_of(in[1]);
    const Index cut = axis_of(in[0], axis), count = std::ssize(bounds) - 1;
    const Indices before = part_of(sizes, 0, cut), after = part_of(sizes, cut + 1);
    Values runs{slice(as_list(in[0]), 0, 0, 0)};
    Indices shapes;
    for (Index first = 0, end = 0; first < count; first = end) {
      const Index length = bounds[first + 1] - bounds[first];
      const Indices shape = joined({before, unstacked ? Indices() : Indices{length}, after});
      for (; end < count && bounds[end + 1] - bounds[end] == length; ++end)
        append_shape(shapes, shape);
      const Value run = reshape(slice(in[0], cut, bounds[first], bounds[end]),
                                {ir::product(before), end - first, length * ir::product(after)});
      runs.push_back(as_list(transpose(run, {1, 0, 2})));
    }
    return {runs.size() == 2 ? runs[1] : concat(runs, 0), integers(in[0], shapes)};
  }
  HEADRACE_ATTRIBUTES(CutSequence, axis, unstacked);
};

/// (elements, shapes)
struct CountTensors {
  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& /*in*/) { return {DType::i64, {}}; }
  static Value decompose(const Values& in) {
    return integers(in[0], {Unpacked(in[0], in[1]).length()}, {});
  }
  HEADRACE_ATTRIBUTES(CountTensors);
};

/// (elements, position, shapes). Among tensors of one shape, one plan serves every position.
struct TakeTensor {
  std::size_t shape_operands = 2;

  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  static Value decompose(const Values& in) {
    const Unpacked all(in[0], in[2]);
    if (is_constant(in[1])) {
      const Index place = checked_position(integer_of(in[1]), all.length());
      return reshape(all.between(place, place + 1), all.shapes[place]);
    }
    if (all.length() > 0 && all.end_of_run(0) == all.length())
      return gather(all.stacked(0, all.length()), reshape(in[1], Shape()));
    return composite(TakeTensor{1}, in);
  }
  HEADRACE_ATTRIBUTES(TakeTensor, shape_operands);
};

/// (elements, optional tensor, position, shapes)
struct SpliceSequence {
  static constexpr std::size_t shape_operands = 2;
  static std::vector<ir::Type> infer(const ir::Operands& in) { return packed_types(in); }
  static Values decompose(const Values& in) {
    const Unpacked all(in[0], in[3]);
    const bool inserts = static_cast<bool>(in[1]);
    const Index place = checked_position(integer_of(in[2]), all.length(), inserts);
    const Index rest = inserts ? place : place + 1;
    Values parts{all.between(0, place), all.between(rest, all.length())};
    Indices shapes;
    for (Index each = 0; each < place; ++each) append_shape(shapes, all.shapes[each]);
    if (inserts) {
      parts.insert(parts.begin() + 1, as_list(in[1]));
      append_shape(shapes, sizes_of(in[1]));
    }
    for (Index each = rest; each < all.length(); ++each) append_shape(shapes, all.shapes[each]);
    return {concat(parts, 0), integers(in[0], shapes)};
  }
  HEADRACE_ATTRIBUTES(SpliceSequence);
};

/// (elements, shapes)
struct JoinSequence {
  Index axis = 0;
  bool new_axis = false;

  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  Value decompose(const Values& in) const {
    const Unpacked all(in[0], in[1]);
    if (all.length() == 0) reject("the sequence is empty");
    Values runs;
    for (Index first = 0, end = 0; first < all.length(); first = end) {
      end = all.end_of_run(first);
      const Index place =
          ir::normalize_axis(axis, std::ssize(all.shapes[first]) + (new_axis ? 1 : 0));
      const Value run = move_axis(all.stacked(first, end), 0, place);
      runs.push_back(new_axis ? run : merge_with_next(run, place));
    }
    return runs.size() == 1 ? runs[0] : node(ir::Concat{.axis = axis, .skips_empty = true}, runs);
  }
  HEADRACE_ATTRIBUTES(JoinSequence, axis, new_axis);
};

}  // namespace

std::vector<Shape> unpack_shapes(std::span<const Index> shapes, Index elements) {
  std::vector<Shape> all;
  while (!shapes.empty() && elements >= 0) {
    const Index rank = shapes.front();
    if (rank < 0 || rank >= std::ssize(shapes)) reject("a sequence has a tensor of rank {}", rank);
    elements -= all.emplace_back(Indices(&shapes[0] + 1, &shapes[0] + 1 + rank)).element_count();
    shapes = shapes.subspan(1 + rank);
  }
  if (elements != 0) reject("the shapes of a sequence do not fit its elements");
  return all;
}

Index checked_position(Index position, Index length, bool may_be_end) {
  if (position < -length || position > (may_be_end ? length : length - 1))
    reject("position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

PackedSequence PackedSequence::of(const Values& tensors) {
  Values elements, shapes;
  for (const Value& x : tensors) {
    elements.push_back(as_list(x));
    shapes.insert(shapes.end(), {shape_of(shape_of(x)), shape_of(x)});
  }
  return {elements.size() == 1 ? elements[0] : concat(elements, 0), concat(shapes, 0)};
}

PackedSequence PackedSequence::cut(const Value& x, const Value& bounds, Index axis,
                                   bool unstacked) {
  const Values lists = composite_results(define(CutSequence{axis, unstacked}), {x, bounds});
  return {lists[0], lists[1]};
}

PackedSequence PackedSequence::followed_by(const PackedSequence& more) const {
  return {concat({elements, more.elements}, 0), concat({shapes, more.shapes}, 0)};
}

Value PackedSequence::length() const { return composite(CountTensors{}, {elements, shapes}); }

Value PackedSequence::at(const Value& position) const {
  return composite(TakeTensor{}, {elements, position, shapes});
}

PackedSequence PackedSequence::spliced(const Value& position, const Value& tensor) const {
  const Values lists =
      composite_results(define(SpliceSequence{}), {elements, tensor, position, shapes});
  return {lists[0], lists[1]};
}

Value PackedSequence::concatenated(Index axis, bool new_axis) const {
  return composite(JoinSequence{axis, new_axis}, {elements, shapes});
}

}  // namespace headrace::onnx
