#include <cmath>

#include "graph/composites/accumulation.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value reduce(NodeImport& node, ReduceOp op, const Value& x, bool keep_axes = false,
             Index axes_input_since = 18) {
  return compose::node(
      ir::Reduce{op, node.flag("keepdims", true) || keep_axes, !node.flag("noop_with_empty_axes")},
      {x, node.list_input("axes", axes_input_since, 1)});
}

// For a formula that integers cannot follow, and that 16-bit floats would overflow in.
Operator in_wide_floats(Value (*formula)(NodeImport&, const Value& x)) {
  return Operator([formula](NodeImport& node) {
    const DType dtype = node[0].dtype();
    return as(formula(node, as(node[0], is_floating(dtype) ? wide_type(node[0]) : DType::f64)),
              dtype);
  });
}

Value log_sum_exp(NodeImport& node, const Value& x) {
  const Value highest = reduce(node, ReduceOp::max, x, true),
              shift = where(is_inf(highest), 0, highest);
  return log(reduce(node, ReduceOp::sum, exp(x - shift))) + reduce(node, ReduceOp::max, shift);
}

Value log_add_exp(const Value& a, const Value& b) {
  const Value high = maximum(a, b);
  return where(is_inf(high), high, high + log1p(exp(minimum(a, b) - high)));
}

/// (x)
struct LogCumSumExp {
  Index axis = 0;

  Value decompose(const Values& in) const {
    return accumulate_along(in[0], axis, -HUGE_VAL, log_add_exp);
  }
  HEADRACE_ATTRIBUTES(LogCumSumExp, axis);
};

Operator extreme_index(ReduceOp op) {
  return Operator([op](NodeImport& node) {
    return compose::node(ir::Reduce{.op = op,
                                    .keep_axes = node.flag("keepdims", true),
                                    .last_index = node.flag("select_last_index")},
                         {node[0], integers(node[0], {node.integer("axis", 0)})});
  });
}

}  // namespace

void add_reduction_operators(OperatorTable& table) {
  const std::pair<std::string_view, ReduceOp> plain[] = {{"ReduceMax", ReduceOp::max},
                                                         {"ReduceMean", ReduceOp::mean},
                                                         {"ReduceMin", ReduceOp::min},
                                                         {"ReduceProd", ReduceOp::product},
                                                         {"ReduceSum", ReduceOp::sum}};
  for (const auto& [name, op] : plain) {
    table[name] = Operator([op = op, since = op == ReduceOp::sum ? 13 : 18](NodeImport& node) {
      return reduce(node, op, node[0], false, since);
    });
  }
  table["ReduceL1"] =
      Operator([](NodeImport& node) { return reduce(node, ReduceOp::sum, abs(node[0])); });
  table["ReduceSumSquare"] =
      Operator([](NodeImport& node) { return reduce(node, ReduceOp::sum, node[0] * node[0]); });
  table["ReduceL2"] = in_wide_floats(
      [](NodeImport& node, const Value& x) { return sqrt(reduce(node, ReduceOp::sum, x * x)); });
  table["ReduceLogSum"] = in_wide_floats(
      [](NodeImport& node, const Value& x) { return log(reduce(node, ReduceOp::sum, x)); });
  table["ReduceLogSumExp"] = in_wide_floats(log_sum_exp);
  table["ArgMax"] = extreme_index(ReduceOp::arg_max);
  table["ArgMin"] = extreme_index(ReduceOp::arg_min);
  table["CumSum"] = Operator([](NodeImport& node) {
    return compose::node(ir::Scan{node.flag("exclusive"), node.flag("reverse")},
                         {node[0], node[1]});
  });
  table["CumProd"] = Operator([](NodeImport& node) {
    return composite(CumulativeProduct{node.flag("exclusive"), node.flag("reverse")},
                     {node[0], node[1]});
  });
  table["LogCumSumExp"] = in_wide_floats([](NodeImport& node, const Value& x) {
    return composite(LogCumSumExp{node.integer("axis", 0)}, {x});
  });
}

}  // namespace headrace::onnx
