#include <algorithm>
#include <cmath>

#include "graph/api/resumable_operator.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

/// (x): exchanges the last two axes, and leaves a vector as it is.
struct TransposeMatrices {
  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static Value decompose(const Values& in) {
    return rank_of(in[0]) > 1 ? move_axis(in[0], -1, -2) : in[0];
  }
  HEADRACE_ATTRIBUTES(TransposeMatrices);
};

Value import_gemm(NodeImport& node) {
  if (node.opset() < 7) node.ignore("broadcast");
  const auto matrix = [&](std::size_t index, std::string_view transposed) {
    const Value x = node[index];
    // From then on the first operand may be a vector or a batch.
    if (index == 0 && node.opset() >= 29)
      return node.flag(transposed) ? written_out(TransposeMatrices{}, {x}) : x;
    // Naming both axes also checks the rank.
    return transpose(x, node.flag(transposed) ? Axes{1, 0} : Axes{0, 1});
  };
  const auto scaled = [&](const Value& x, std::string_view attribute) {
    const double factor = node.real(attribute, 1);
    if (factor == 1) return x;
    const Value wide = is_floating(x.dtype()) ? x : as(x, DType::f64);
    return as(wide * scalar_like(wide, factor), x.dtype());
  };
  const Value a = matrix(0, "transA");
  Value sums = scaled(matmul(a, matrix(1, "transB")), "alpha");
  if (node.real("beta", 1) == 0 || !node.maybe(2)) return sums;
  return sums + scaled(node[2], "beta");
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
  CustomOperator op{.name = "determinant",
                    .dtype = DType::f64,
                    .shape = batch_of,
                    .tiles = [=](const std::vector<Shape>& in) {
                      return static_cast<std::size_t>(batch_of(in).element_count());
                    }};
  if (type_of(node[0]).ranked) op.rank = std::max<Index>(rank_of(node[0]) - 2, 0);
  return as(resumable(op, determinant, {as(widened(node[0]), DType::f64)}), node[0].dtype());
}

}  // namespace

void add_matrix_operators(OperatorTable& table) {
  table["MatMul"] = Operator([](NodeImport& node) { return matmul(node[0], node[1]); });
  table["Gemm"] = Operator(import_gemm);
  table["Einsum"] = Operator(
      [](NodeImport& node) { return einsum(node.required("equation").s, node.inputs_from(0)); });
  table["Det"] = Operator(import_determinant);
}

}  // namespace headrace::onnx
