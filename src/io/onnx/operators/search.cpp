// Operators that sort elements, or pick some by their values.

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Values import_top_k(NodeImport& node) {
  node.ignore("sorted");  // They always are.
  const Operand count = node.opset() >= 10 ? Operand(node[1]) : Operand(node.required("k").i);
  const auto [values, indices] =
      top_k(node[0], count, node.integer("axis", -1), node.flag("largest", true));
  return {values, indices};
}

Value places_of(const Value& flags) { return pick(non_zero(flags), 0, 0); }

/// (matrix): the order of its rows, by a stable sort on each column from the last.
struct RowOrder {
  static ir::Type infer(const ir::Operands& /*in*/) { return ir::Type::of_rank(DType::i64, 1); }
  static Value decompose(const Values& in) {
    const Index columns = sizes_of(in[0])[1];
    if (columns == 0) return iota(size_along(in[0], 0));
    Value order = argsort(pick(in[0], 1, columns - 1));
    for (Index column = columns - 2; column >= 0; --column)
      order = gather(order, argsort(gather(pick(in[0], 1, column), order)));
    return order;
  }
  HEADRACE_ATTRIBUTES(RowOrder);
};

Values import_unique(NodeImport& node) {
  const bool whole = node.find("axis") == nullptr;
  const Index axis = node.integer("axis", 0);
  const Value x = whole ? squeeze(flatten(node[0], 0), {0}) : node[0];
  const Value rows = flatten(move_axis(x, axis, 0), 1);
  const Value order = written_out(RowOrder{}, {rows}), sorted = gather(rows, order),
              place = iota(size_along(rows, 0));
  const Value differs = max(not_equal(sorted, gather(sorted, place - 1)), {1});
  const Value is_first = logical_or(differs, equal(place, 0));
  const Value starts = places_of(is_first);

  Value firsts = gather(order, starts);
  Value counts = slice(concat({starts, shape_of(place)}, 0), 0, 1) - starts;
  Value inverse = scatter_elements(place, order, cumulative_sum(cast(is_first, DType::i64), 0) - 1);
  if (!node.flag("sorted", true)) {
    const Value by_appearance = argsort(firsts);
    firsts = gather(firsts, by_appearance);
    counts = gather(counts, by_appearance);
    inverse = gather(argsort(by_appearance), inverse);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

}  // namespace

void add_search_operators(OperatorTable& table) {
  table["TopK"] = Operator(import_top_k);
  table["Unique"] = Operator(import_unique);
  table["Compress"] = Operator([](NodeImport& node) {
    const Value x = node.find("axis") != nullptr ? node[0] : squeeze(flatten(node[0], 0), {0});
    return gather(x, places_of(node[1]), node.integer("axis", 0));
  });
}

}  // namespace headrace::onnx
