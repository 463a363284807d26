#pragma once

#include "io/onnx/containers/containers.hpp"
#include "io/onnx/containers/packed_sequence.hpp"

namespace headrace::onnx {

/// A sequence of tensors: a head, and then tensors that are known one by one. Most sequences of
/// real models are never packed, and so cost nothing in a run. The head is one of these roles:
///   listed      Empty. A number stands in for it, and has the element type.
///   packed      A `PackedSequence`.
///   split       A tensor, and the bounds of its parts along an axis.
///   unstacked   The same, with parts of length 1 that lack the axis.
class Sequence {
 public:
  /// Throws unless it is a sequence.
  explicit Sequence(const Value& x);
  explicit Sequence(const PackedSequence& packed);
  static Sequence empty(const Value& beside, DType dtype);
  /// `lengths` is one for all parts or a list. Without it, each part has length 1.
  static Sequence split(const Value& x, const Value& lengths, Index axis, bool keeps_axis);
  static bool is_known_empty(const Value& x);

  Value value() const;
  /// Its tensors, if all of them are known one by one.
  const Values* listed() const { return role_ == Container::Role::listed ? &tail_ : nullptr; }
  /// The tensors that were appended to `start` to make it, if that is how it was made.
  const Values* appended_to(const Sequence& start) const;
  PackedSequence packed() const;

  Value length() const;
  Value at(const Value& position) const;
  Value concatenated(Index axis, bool new_axis) const;
  /// Without a position, these two work at the end.
  void insert(const Value& tensor, const Value& position = {});
  void erase(const Value& position);

 private:
  explicit Sequence(const Container& container);

  /// The place in `tail_` of a constant position, if it is sure to lie there.
  std::optional<Index> place_in_tail(const Value& position, bool may_be_end) const;

  Container::Role role_;
  Value data_, layout_;
  Index axis_;
  Values tail_;
};

}  // namespace headrace::onnx
