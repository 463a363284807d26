#include "io/onnx/containers/sequence.hpp"

#include "base/limits.hpp"

namespace headrace::onnx {
namespace {

/// (one length or a list, total): where the parts start, and then the total.
struct PartBounds {
  static constexpr std::size_t shape_operands = 0;
  static ir::Type infer(const ir::Operands& /*in*/) { return ir::Type::of_rank(DType::i64, 1); }
  static Value decompose(const Values& in) {
    const Index total = integer_of(in[1]);
    Indices lengths = integers_of(in[0]), bounds{0};
    if (rank_of(in[0]) == 0) {
      const Index each = lengths[0];
      if (each < 1) reject("the length of the parts must be positive, but is {}", each);
      lengths.assign(limits::table_size(total / each), each);
      if (total % each != 0) lengths.push_back(total % each);
    }
    for (const Index length : lengths) {
      if (length < 0 || length > total - bounds.back()) break;
      bounds.push_back(bounds.back() + length);
    }
    if (bounds.size() != lengths.size() + 1 || bounds.back() != total)
      reject("the lengths {} do not add up to {}", ir::describe_values(lengths), total);
    return integers(in[0], bounds);
  }
  HEADRACE_ATTRIBUTES(PartBounds);
};

Container sequence_container(const Value& x) {
  const OnnxType type = onnx_type_of(x);
  if (type.kind == OnnxType::Kind::sequence_of_maps)
    fail(ErrorCode::unsupported, "an input of the type {}", to_string(type));
  if (type.kind != OnnxType::Kind::sequence || type.optional)
    reject("expected a sequence, got {}", to_string(type));
  return Container::of(x).value();
}

}  // namespace

Sequence::Sequence(const Container& container)
    : role_(container.role),
      data_(container.parts[0]),
      layout_(container.parts[1]),
      axis_(container.axis),
      tail_(container.parts.begin() + 2, container.parts.end()) {}

Sequence::Sequence(const Value& x) : Sequence(sequence_container(x)) {}

Sequence::Sequence(const PackedSequence& packed)
    : Sequence(Container{Container::Role::packed, {packed.elements, packed.shapes}}) {}

Sequence Sequence::empty(const Value& beside, DType dtype) {
  return Sequence(Container{Container::Role::listed, {numbers(beside, dtype, {}, {0}), {}}});
}

Sequence Sequence::split(const Value& x, const Value& lengths, Index axis, bool keeps_axis) {
  const Value bounds =
      written_out(PartBounds{}, {lengths ? lengths : integers(x, {1}, {}), size_along(x, axis)});
  return Sequence(Container{
      keeps_axis ? Container::Role::split : Container::Role::unstacked, {x, bounds}, axis});
}

bool Sequence::is_known_empty(const Value& x) {
  return has_role(x, Container::Role::listed) && Sequence(x).tail_.empty();
}

Value Sequence::value() const {
  Container container{role_, {data_, layout_}, axis_};
  container.parts.insert(container.parts.end(), tail_.begin(), tail_.end());
  return container.value();
}

const Values* Sequence::appended_to(const Sequence& start) const {
  const bool same_head = role_ == start.role_ && data_ == start.data_ && layout_ == start.layout_;
  return same_head && start.tail_.empty() && !tail_.empty() ? &tail_ : nullptr;
}

PackedSequence Sequence::packed() const {
  if (listed() != nullptr)
    return tail_.empty() ? PackedSequence{data_, integers(data_, {})} : PackedSequence::of(tail_);
  const PackedSequence head =
      role_ == Container::Role::packed
          ? PackedSequence{data_, layout_}
          : PackedSequence::cut(data_, layout_, axis_, role_ == Container::Role::unstacked);
  return tail_.empty() ? head : head.followed_by(PackedSequence::of(tail_));
}

Value Sequence::length() const {
  if (listed() != nullptr) return integers(data_, {std::ssize(tail_)}, {});
  if (role_ == Container::Role::packed)
    return PackedSequence{data_, layout_}.length() + std::ssize(tail_);
  return size_along(layout_, 0) + (std::ssize(tail_) - 1);
}

std::optional<Index> Sequence::place_in_tail(const Value& position, bool may_be_end) const {
  if (!is_constant(position)) return std::nullopt;
  const Index place = integer_of(position);
  if (listed() == nullptr && (place >= 0 || place < -std::ssize(tail_))) return std::nullopt;
  return checked_position(place, std::ssize(tail_), may_be_end);
}

Value Sequence::at(const Value& position) const {
  if (const auto place = place_in_tail(position, false)) return tail_[*place];
  if (!tail_.empty() || listed() != nullptr || role_ == Container::Role::packed)
    return packed().at(position);
  if (role_ == Container::Role::unstacked) return gather(data_, reshape(position, Shape()), axis_);
  const Value place = reshape(position, {1});
  return node(ir::Slice{}, {data_, gather(slice(layout_, 0, 0, -1), place),
                            gather(slice(layout_, 0, 1), place), integers(data_, {axis_})});
}

Value Sequence::concatenated(Index axis, bool new_axis) const {
  if (listed() == nullptr || tail_.empty()) return packed().concatenated(axis, new_axis);
  return new_axis ? stack(tail_, axis) : node(ir::Concat{.axis = axis, .skips_empty = true}, tail_);
}

void Sequence::insert(const Value& tensor, const Value& position) {
  // Each state of a sequence lists its tail again.
  constexpr std::size_t longest_tail = 1024;
  if (is_strings(tensor)) fail(ErrorCode::unsupported, "a sequence of strings");
  require_tensor(tensor);
  // Exporters leave an empty list with the default type, whatever it comes to hold.
  if (listed() != nullptr && tail_.empty()) *this = empty(tensor, tensor.dtype());
  if (tensor.dtype() != data_.dtype())
    reject("a sequence of {} cannot hold {}", to_string(data_.dtype()), to_string(tensor.dtype()));
  if (tail_.size() >= longest_tail) *this = Sequence(packed());
  if (const auto place = position ? place_in_tail(position, true) : std::ssize(tail_)) {
    tail_.insert(tail_.begin() + *place, tensor);
  } else {
    *this = Sequence(packed().spliced(position, tensor));
  }
}

void Sequence::erase(const Value& position) {
  const Value given = position ? position : integers(data_, {-1}, {});
  if (const auto place = place_in_tail(given, false)) {
    tail_.erase(tail_.begin() + *place);
  } else {
    *this = Sequence(packed().spliced(given, {}));
  }
}

}  // namespace headrace::onnx
