#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

ValueId simplify_elementwise(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const ValueId x = node.operands[0];
  if (node.is(ScalarOp::cast)) return rewriter[x].type.dtype == node.type.dtype ? x : absent;
  if (node.is(ScalarOp::multiply)) {
    return rewriter.either_order(id, [&](ValueId value, ValueId factor) {
      return rewriter.scalar_beside(factor, value) == 1.0 ? value : absent;
    });
  }
  if (!node.is(ScalarOp::power) && !node.is(ScalarOp::divide)) return absent;
  const auto right = rewriter.scalar_beside(node.operands[1], x);
  if (right == 1.0) return x;
  if (node.is(ScalarOp::divide) && is_floating(node.type.dtype) &&
      rewriter.scalar_beside(x, node.operands[1]) == 1.0) {
    return rewriter.builder(id).apply(ScalarOp::reciprocal, node.operands[1]);
  }
  if (!node.is(ScalarOp::power) || (right != 2.0 && right != 3.0)) return absent;
  ir::Builder builder = rewriter.builder(id);
  const ValueId square = builder.apply(ScalarOp::multiply, x, x);
  return right == 2.0 ? square : builder.apply(ScalarOp::multiply, square, x);
}

ValueId simplify_transpose(Rewriter& rewriter, ValueId id) {
  const ValueId x = rewriter[id].operands[0];
  const ir::Node& source = rewriter[x];
  if (!source.type.ranked) return absent;
  Indices order = rewriter[id].as<ir::Transpose>()->permutation(source.type.rank());
  if (std::ranges::is_sorted(order)) return x;
  if (!source.is<ir::Transpose>()) return absent;
  const Indices first = source.as<ir::Transpose>()->permutation(source.type.rank());
  for (Index& axis : order) axis = first[axis];
  return rewriter.builder(id).add(ir::Transpose{std::move(order)}, source.operands);
}

// Merging the batch axes, transposing the matrices and splitting the batch again is one transpose,
// which unlike the merge is free on any layout.
ValueId bypass_batch_merge(Rewriter& rewriter, ValueId id) {
  const ir::Node& transposed = rewriter[rewriter[id].operands[0]];
  if (!transposed.is<ir::Transpose>() || transposed.as<ir::Transpose>()->axes != Indices{0, 2, 1}) {
    return absent;
  }
  const ir::Node& merged = rewriter[transposed.operands[0]];
  if (!merged.is_reshape()) return absent;
  const ir::Type& original = rewriter[merged.operands[0]].type;
  if (!original.is_static() || original.rank() < 2 ||
      !std::ranges::equal(std::span(original.sizes).last(2),
                          std::span(merged.type.sizes).last(2))) {
    return absent;
  }
  ir::Builder builder = rewriter.builder(id);
  return builder.reshape(builder.transpose_matrices(merged.operands[0]), rewriter[id].type.sizes);
}

// Exporters get one size, as a list of one, from three nodes. Each plan would have to fold them
// all.
ValueId simplify_size_lookup(Rewriter& rewriter, ValueId id) {
  const ir::Node& lookup = rewriter[rewriter[id].operands[0]];
  if (!lookup.is<ir::Gather>() || lookup.type != ir::Type{DType::i64, {}} ||
      rewriter[id].type != ir::Type{DType::i64, {1}})
    return absent;
  const ir::Node& shape = rewriter[lookup.operands[0]];
  const std::optional<Indices> index = rewriter.program().integers(lookup.operands[1]);
  if (!shape.is<ir::ShapeOf>() || *shape.as<ir::ShapeOf>() != ir::ShapeOf{} || !index)
    return absent;
  const Index axis = index->front();
  if (axis < 0 || axis >= rewriter[shape.operands[0]].type.rank()) return absent;
  return rewriter.builder(id).add(ir::ShapeOf{axis, axis + 1}, shape.operands);
}

ValueId simplify_reshape(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const ir::Node& source = rewriter[node.operands[0]];
  // With a size unknown, dropping the node could drop the check that the sizes agree.
  if (!node.type.is_static() || !source.type.is_static()) return absent;
  if (node.type == source.type) return node.operands[0];
  if (!node.is_reshape()) return absent;
  if (source.is<ir::Gather>()) return simplify_size_lookup(rewriter, id);
  if (source.is_reshape() && rewriter[source.operands[0]].type.is_static()) {
    return rewriter.builder(id).reshape(source.operands[0], node.type.sizes);
  }
  return bypass_batch_merge(rewriter, id);
}

// ONNX's version converter flattens a softmax's input and reshapes its result. With the reshapes
// side by side they cancel, and attention is recognised.
ValueId softmax_before_reshape(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const ir::Node& flat = rewriter[node.operands[0]];
  ir::Softmax op = *node.as<ir::Softmax>();
  if (!flat.is_reshape() || !node.type.is_static() ||
      (op.axis != -1 && op.axis != node.type.rank() - 1))
    return absent;
  const ir::Type& given = rewriter[flat.operands[0]].type;
  if (!given.is_static() || given.rank() <= node.type.rank() ||
      given.sizes.back() != node.type.sizes.back())
    return absent;
  op.axis = -1;
  ir::Builder builder = rewriter.builder(id);
  return builder.reshape(builder.add(op, {flat.operands[0]}), node.type.sizes);
}

// Larger constants are told apart by address, since weights are seldom equal and slow to compare.
std::optional<std::string_view> small_constant(const ir::Node& node) {
  constexpr std::size_t limit = 256;
  const auto* constant = node.as<ir::Constant>();
  if (constant == nullptr || constant->data->size() > limit) return {};
  return std::string_view(reinterpret_cast<const char*>(constant->data->data()),
                          constant->data->size());
}

std::size_t hash(const ir::Node& node) {
  if (const auto bytes = small_constant(node)) return std::hash<std::string_view>()(*bytes);
  constexpr std::size_t odd = 0x9E3779B97F4A7C15U;
  const auto* large = node.as<ir::Constant>();
  std::size_t result =
      odd * (large != nullptr ? std::hash<const Blob*>()(large->data.get()) : node.op.index());
  for (const ValueId operand : node.operands) result = (result + operand) * odd;
  return result ^ result >> 32;
}

bool compute_the_same(const ir::Node& a, const ir::Node& b) {
  if (a.type != b.type || a.operands != b.operands) return false;
  return a.op == b.op || (small_constant(a) && small_constant(a) == small_constant(b));
}

/// A hash table of a program's nodes that allocates nothing for an entry: each node links to the
/// next of its bucket.
class SeenNodes {
 public:
  /// A live node that computes the same as `id`, or else `absent`.
  ValueId find_or_add(const Rewriter& rewriter, ValueId id) {
    const auto count = static_cast<std::size_t>(rewriter.program().size());
    if (2 * buckets_.size() < count) rehash(std::bit_ceil(count));
    entries_.resize(count);
    const std::size_t key = hash(rewriter[id]);
    for (ValueId* link = &bucket(key); *link != absent;) {
      if (rewriter.uses(*link) == 0) {
        *link = entries_[*link].next;
      } else if (entries_[*link].key == key && compute_the_same(rewriter[*link], rewriter[id])) {
        return *link;
      } else {
        link = &entries_[*link].next;
      }
    }
    entries_[id] = {key, std::exchange(bucket(key), id)};
    return absent;
  }

 private:
  struct Entry {
    std::size_t key = 0;
    ValueId next = absent;
  };

  ValueId& bucket(std::size_t key) { return buckets_[key & (buckets_.size() - 1)]; }

  void rehash(std::size_t size) {
    for (ValueId id : std::exchange(buckets_, std::vector(size, absent))) {
      while (id != absent)
        id = std::exchange(entries_[id].next, std::exchange(bucket(entries_[id].key), id));
    }
  }

  std::vector<ValueId> buckets_;
  std::vector<Entry> entries_;
};

}  // namespace

ValueId simplify(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.is<ir::Elementwise>()) return simplify_elementwise(rewriter, id);
  if (node.is<ir::Transpose>()) return simplify_transpose(rewriter, id);
  if (node.is_reshape() || node.is<ir::Expand>()) return simplify_reshape(rewriter, id);
  if (node.is<ir::Softmax>()) return softmax_before_reshape(rewriter, id);
  if (node.is<ir::Pad>() && node.type.ranked) {
    const std::optional<Indices> amounts = rewriter.program().integers(node.operands[2]);
    if (amounts && std::ranges::count(*amounts, 0) == std::ssize(*amounts)) return node.operands[0];
  }
  if (node.is<ir::Concat>() && node.operands.size() == 1 && node.type.ranked)
    return node.operands[0];
  return absent;
}

Rewriter::Rule merge_duplicates() {
  return [seen = SeenNodes()](Rewriter& rewriter, ValueId id) mutable {
    const ir::Node& node = rewriter[id];
    if (node.is<ir::Input>() || node.is<ir::Packed>()) return absent;
    return seen.find_or_add(rewriter, id);
  };
}

}  // namespace headrace::compiler
