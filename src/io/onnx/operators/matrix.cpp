#include <algorithm>
#include <cmath>

#include "base/division.hpp"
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
    // From opset 29 on, the first operand may be a vector or a batch.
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

// In steps of a fixed length, which the compiler turns into vectors.
void subtract_multiple(double* __restrict row, const double* __restrict pivot_row, double factor,
                       Index count) {
  constexpr Index width = 4;
  Index first = 0;
  for (; first + width <= count; first += width) {
#pragma GCC unroll 2
    for (Index i = 0; i < width; ++i) row[first + i] -= factor * pivot_row[first + i];
  }
  for (; first < count; ++first) row[first] -= factor * pivot_row[first];
}

// Brings the largest element of the column to `corner`, and gives the factor of the determinant.
double choose_pivot(double* corner, Index size, Index rest) {
  double* pivot = corner;
  for (Index below = 1; below < rest; ++below) {
    if (std::abs(corner[below * size]) > std::abs(*pivot)) pivot = corner + below * size;
  }
  if (pivot == corner) return *corner;
  std::swap_ranges(pivot, pivot + rest, corner);
  return -*corner;
}

// Small matrices share a tile.
Index matrices_per_tile(Index size) {
  constexpr Index overhead = 64;
  return size > overhead ? 1
                         : std::max<Index>(Resumable::turn / (size * size * size + overhead), 1);
}

// By elimination, with the largest element of each column as its pivot.
Resumable determinant(CustomTile tile) {
  constexpr Index steps_per_row = 8;  // Going down a column misses the cache.
  const Index size = tile.input_shape(0).back(), batch = matrices_per_tile(size);
  const double* const input = tile.input<double>(0).data();
  const std::span output = tile.output<double>();
  const Index first = static_cast<Index>(tile.index) * batch;
  std::vector<double> matrix;
  matrix.reserve(size * size);
  for (Index number = first; number < std::min<Index>(first + batch, std::ssize(output));
       ++number) {
    matrix.clear();
    for (Index row = number * size; row < (number + 1) * size; ++row) {
      matrix.insert(matrix.end(), input + row * size, input + (row + 1) * size);
      co_yield 2 * size;
    }
    double result = 1;
    for (Index column = 0; column < size && result != 0; ++column) {
      const Index rest = size - column;
      double* const corner = matrix.data() + column * size + column;
      result *= choose_pivot(corner, size, rest);
      for (Index below = 1; below < rest; ++below) {
        double* const row = corner + below * size;
        subtract_multiple(row + 1, corner + 1, *row / *corner, rest - 1);
        co_yield rest / 2 + steps_per_row;
      }
    }
    output[number] = result;
  }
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
                      return static_cast<std::size_t>(
                          divide_up(batch_of(in).element_count(), matrices_per_tile(in[0].back())));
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
