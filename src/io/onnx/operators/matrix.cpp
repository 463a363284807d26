#include <algorithm>
#include <cmath>

#include "graph/ops/composite.hpp"
#include "headrace/custom_operator.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

ValueId import_gemm(NodeImport& node) {
  if (node.opset() < 7) node.find("broadcast");
  const auto matrix = [&](std::size_t index, std::string_view transposed) {
    const ValueId x = node.input(index);
    if (index == 0 && node.opset() >= 29) {
      // From then on the first operand may be a vector or a batch.
      return node.flag(transposed) && node.rank(x) > 1 ? ir::transpose_matrices(node, x) : x;
    }
    // Naming both axes also checks the rank.
    const Indices order = node.flag(transposed) ? Indices{1, 0} : Indices{0, 1};
    return node.add(ir::Transpose{order}, {x});
  };
  const auto scaled = [&](ValueId x, std::string_view attribute) {
    const double factor = node.real(attribute, 1);
    if (factor == 1) return x;
    const DType dtype = node.dtype(x);
    const ValueId wide = node.cast(x, is_floating(dtype) ? dtype : DType::f64);
    return node.cast(node.apply(ScalarOp::multiply, wide, node.scalar_like(wide, factor)), dtype);
  };
  const ValueId product =
      scaled(node.add(ir::Matmul{}, {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
  if (node.real("beta", 1) == 0 || node.optional_input(2) == absent) return product;
  return node.apply(ScalarOp::add, product, scaled(node.input(2), "beta"));
}

// By elimination, with the largest element of each column as its pivot.
double determinant(std::vector<double> matrix, Index size) {
  double result = 1;
  const auto row = [&](Index index) { return matrix.begin() + index * size; };
  for (Index column = 0; column < size && result != 0; ++column) {
    Index pivot = column;
    for (Index each = column + 1; each < size; ++each) {
      if (std::abs(row(each)[column]) > std::abs(row(pivot)[column])) pivot = each;
    }
    if (pivot != column) std::swap_ranges(row(pivot), row(pivot + 1), row(column));
    result *= pivot != column ? -row(column)[column] : row(column)[column];
    for (Index each = column + 1; each < size; ++each) {
      const double factor = row(each)[column] / row(column)[column];
      for (Index place = column; place < size; ++place)
        row(each)[place] -= factor * row(column)[place];
    }
  }
  return result;
}

Value import_determinant(NodeImport& node) {
  const auto batch_of = [](const std::vector<Shape>& in) {
    const Index rank = std::ssize(in[0]);
    if (rank < 2 || in[0][rank - 1] != in[0][rank - 2])
      reject("expected square matrices, got {}", to_string(in[0]));
    return Shape(part_of(in[0], 0, rank - 2));
  };
  const CustomOperator op{.name = "determinant",
                          .dtype = DType::f64,
                          .shape = batch_of,
                          .compute =
                              [](const CustomTile& tile) {
                                const Index size = tile.input_shape(0).back();
                                const std::span matrix = tile.input<double>(0).subspan(
                                    tile.index * size * size, size * size);
                                tile.output<double>()[tile.index] =
                                    determinant({matrix.begin(), matrix.end()}, size);
                              },
                          .tiles =
                              [=](const std::vector<Shape>& in) {
                                return static_cast<std::size_t>(batch_of(in).element_count());
                              },
                          .rank = std::max<Index>(rank_of(node[0]) - 2, 0)};
  return as(custom(op, {as(widened(node[0]), DType::f64)}), node[0].dtype());
}

}  // namespace

void add_matrix_operators(OperatorTable& table) {
  table["MatMul"] = {
      [](NodeImport& node) { return node.add(ir::Matmul{}, {node.input(0), node.input(1)}); }};
  table["Gemm"] = {import_gemm};
  table["Einsum"] = on_values(
      [](NodeImport& node) { return einsum(node.required("equation").s, node.inputs_from(0)); });
  table["Det"] = on_values(import_determinant);
}

}  // namespace headrace::onnx
