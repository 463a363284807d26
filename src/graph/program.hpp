#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/ops/control.hpp"
#include "graph/ops/images.hpp"
#include "graph/ops/indexing.hpp"
#include "graph/ops/linear.hpp"
#include "graph/ops/quantized.hpp"
#include "graph/ops/reduction.hpp"
#include "graph/ops/shape.hpp"
#include "graph/ops/values.hpp"
#include "graph/stable_list.hpp"
#include "headrace/error.hpp"

namespace headrace::ir {

using Op =
    std::variant<Input, Constant, Packed, Assign, Elementwise, Range, ShapeOf, Reshape, Flatten,
                 Squeeze, Unsqueeze, Transpose, Expand, Slice, Unfold, CheckParts, Concat, Pad,
                 Gather, GatherElements, GatherND, Scatter, NonZero, Reduce, SumTo, Softmax,
                 LayerNorm, Scan, Fourier, Matmul, IntegerProduct, BlockProduct, FitRange, Lookup,
                 BytePool, Attention, CachedAttention, Rotation, Recurrence, Convolution, Pool,
                 Resample, Sample, PoolIndices, Fold, Sort, ChooseToken, BitCast, Opaque, Call,
                 Composite, Result, Tuple, Guard, Choose, Parameter, While>;

/// The operator and the name that the user knows a node by. All the nodes that it decomposes or is
/// rewritten into share it.
struct Origin {
  std::string op, name;
  bool is_gradient = false;

  /// `MatMul "encoder/q"`
  std::string describe() const;
  /// Throws the error again, with this node in front of its message unless it is there.
  [[noreturn]] void blame(const Error& error) const;
};
using OriginPointer = std::shared_ptr<const Origin>;

struct Node {
  Op op;
  std::vector<ValueId> operands;
  Type type;
  OriginPointer origin;
  /// Why the compiler could not fuse it with a neighbour, as a literal; empty if it did not try.
  std::string_view unfused = {};
  /// Only for a node with several results, whose own `type` is `tuple_type()`.
  std::vector<Type> results = {};

  static Type tuple_type() { return {DType::boolean, {}}; }

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(op);
  }
  bool is(ScalarOp scalar) const { return is<Elementwise>() && as<Elementwise>()->op == scalar; }
  /// Whether it only gives its first operand's elements another shape.
  bool is_reshape() const;
  /// Whether it is an implicit cast to a 16-bit float. Its operand is the value before rounding.
  bool is_narrowing() const;
  /// Whether it is a composite or control flow, or has to do with several results.
  bool is_control() const;

  ValueId operand(std::size_t index) const {
    return index < operands.size() ? operands[index] : absent;
  }
  /// The operands that must be constants before the node can be planned. Some may be `absent`.
  std::span<const ValueId> shape_operands() const;
};

/// Nodes, each after its operands.
class Program {
 public:
  StableList<Node> nodes;
  std::vector<ValueId> outputs;

  Node& operator[](ValueId id) { return nodes[id]; }
  const Node& operator[](ValueId id) const { return nodes[id]; }
  ValueId size() const { return static_cast<ValueId>(nodes.size()); }

  /// Appends a node whose type is set.
  ValueId append(Node node);
  /// Applies the node's type rule; one that has none keeps its type. An error names the node.
  void infer(Node& node) const;

  /// The elements of an integer constant. A u64 above the largest i64 is read as that.
  std::optional<Indices> integers(ValueId id) const;
  /// The elements of any constant.
  std::optional<std::vector<double>> numbers(ValueId id) const;
  /// The value of a constant with one element.
  std::optional<double> scalar(ValueId id) const;

  /// The nodes that `roots` need, in an order that keeps a value's last use close to its start.
  /// The roots become the outputs. It does not rely on the order of this program's nodes.
  Program extract(std::span<const ValueId> roots) const&;
  Program extract(std::span<const ValueId> roots) &&;

  /// Frees the nodes, and yields to urgent work between them: a model's weights take milliseconds.
  void clear() noexcept;
};

}  // namespace headrace::ir
