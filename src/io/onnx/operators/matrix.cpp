#include <algorithm>
#include <cmath>

#include "graph/api/resumable_operator.hpp"
#include "graph/ops/composite.hpp"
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

void subtract_multiple(double* row, const double* pivot_row, Index count) {
  const double factor = *row / *pivot_row;
  for (Index place = 0; place < count; ++place) row[place] -= factor * pivot_row[place];
}

// One matrix, by elimination, with the largest element of each column as its pivot.
Resumable determinant(CustomTile tile) {
  constexpr Index steps_per_row = 8;  // Going down a column misses the cache.
  const Index size = tile.input_shape(0).back();
  const double* const input = tile.input<double>(0).data() + tile.index * size * size;
  std::vector<double> matrix;
  matrix.reserve(size * size);
  for (Index each = 0; each < size; ++each) {
    matrix.insert(matrix.end(), input + each * size, input + (each + 1) * size);
    co_yield 2 * size;
  }
  double result = 1;
  for (Index column = 0; column < size && result != 0; ++column) {
    const Index rest = size - column;
    double* const corner = matrix.data() + column * size + column;
    double* pivot = corner;
    for (Index below = 1; below < rest; ++below) {
      if (std::abs(corner[below * size]) > std::abs(*pivot)) pivot = corner + below * size;
    }
    if (pivot != corner) std::swap_ranges(pivot, pivot + rest, corner);
    result *= pivot != corner ? -*corner : *corner;
    for (Index below = 1; below < rest; ++below) {
      subtract_multiple(corner + below * size, corner, rest);
      co_yield rest + steps_per_row;
    }
  }
  tile.output<double>()[tile.index] = result;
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
                          .tiles =
                              [=](const std::vector<Shape>& in) {
                                return static_cast<std::size_t>(batch_of(in).element_count());
                              },
                          .rank = std::max<Index>(rank_of(node[0]) - 2, 0)};
  return as(resumable(op, determinant, {as(widened(node[0]), DType::f64)}), node[0].dtype());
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
