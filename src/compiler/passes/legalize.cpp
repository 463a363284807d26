#include <algorithm>

#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

ValueId sum_to(ir::Builder& builder, ValueId x, const Indices& sizes) {
  const Indices& given = builder.type(x).sizes;
  const Index added = std::ssize(given) - std::ssize(sizes);
  Indices axes;
  for (Index axis = 0; axis < std::ssize(given); ++axis) {
    if (axis < added || sizes[axis - added] != given[axis]) axes.push_back(axis);
  }
  if (!axes.empty()) x = builder.add(ir::Reduce{ReduceOp::sum}, {x, builder.integers(axes)});
  return builder.reshape(x, sizes);
}

DType kernel_dtype(const ir::Node& node, DType dtype) {
  const bool floating_only = node.is<ir::Pool>() || node.is<ir::Softmax>() ||
                             node.is<ir::LayerNorm>() || node.is<ir::Convolution>();
  const bool words_only = node.is<ir::Matmul>() || node.is<ir::Scan>();
  const bool combines = node.is<ir::Scatter>() && node.as<ir::Scatter>()->combine;
  if (!floating_only && !words_only && !combines && !node.is<ir::Reduce>()) return dtype;
  if (is_floating(dtype)) return dtype;
  if (floating_only) return size_of(dtype) < 4 ? DType::f32 : DType::f64;
  return words_only && size_of(dtype) < 4 ? DType::i32 : dtype;
}

}  // namespace

ValueId resolve_shapes(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.operands.empty()) return absent;
  const ValueId x = node.operands[0];
  const ir::Type& type = rewriter[x].type;
  if (const auto* shape = node.as<ir::ShapeOf>(); shape != nullptr && type.ranked) {
    const auto sizes = shape->select(type.sizes);
    if (std::ranges::all_of(sizes, ir::is_known)) return rewriter.builder(id).integers(sizes);
  }
  if (node.is<ir::Assign>() && type.is_static()) return x;
  const auto settled = [&] {
    return type.is_static() && rewriter[node.operands[1]].is<ir::Constant>();
  };
  if (node.is<ir::CheckParts>() && settled()) return x;
  if (node.is<ir::SumTo>() && settled()) {
    ir::Builder builder = rewriter.builder(id);
    return sum_to(builder, x, node.type.sizes);
  }
  return absent;
}

ValueId widen(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.operands.empty()) return absent;
  const DType dtype = rewriter[node.operands[0]].type.dtype;
  const DType wide = kernel_dtype(node, dtype);
  if (wide != dtype) {
    ir::Builder builder = rewriter.builder(id);
    std::vector<ValueId> operands = node.operands;
    const std::size_t data_operands = operands.size() - node.shape_operands().size();
    for (std::size_t index = 0; index < data_operands; ++index) {
      const bool indices = node.is<ir::Scatter>() && index == 1;
      if (operands[index] != absent && !indices)
        operands[index] = builder.cast(operands[index], wide);
    }
    return builder.cast(builder.add(node.op, std::move(operands)), node.type.dtype);
  }

  // Only the f32 convolution has an epilogue.
  const auto* convolution = node.as<ir::Convolution>();
  if (convolution == nullptr || dtype != DType::f64 || !convolution->epilogue.bias ||
      !node.type.ranked) {
    return absent;
  }
  ir::Builder builder = rewriter.builder(id);
  const ValueId sums = builder.add(ir::Convolution{convolution->window, convolution->groups},
                                   {node.operands[0], node.operands[1]});
  Indices per_channel(node.type.rank() - 1, 1);
  per_channel[0] = -1;
  return builder.apply(ScalarOp::add, sums,
                       builder.reshape(node.operands[ir::bias_operand], per_channel));
}

}  // namespace headrace::compiler
