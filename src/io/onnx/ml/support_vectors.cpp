// Support vector machines, as libsvm defines them.

#include <algorithm>
#include <cmath>

#include "base/division.hpp"
#include "base/limits.hpp"
#include "graph/api/resumable_operator.hpp"
#include "io/onnx/ml/common.hpp"

namespace headrace::onnx {
namespace {

// The RBF kernel of each row with each vector. Its squared distances are differences of large sums
// if the features are not scaled, so they are taken in f64.
Value radial_kernel(NodeImport& node, Index count, double gamma) {
  const Value x = feature_rows(node[0], DType::f64);
  const Value vectors = real_matrix(node, "support_vectors", DType::f64, count);
  const Value lengths = sum(x * x, {1}, true) * gamma + sum(vectors * vectors, {1}) * gamma;
  return exp(as(matmul(x, transpose(vectors) * (2 * gamma)) - lengths, DType::f32));
}

// [rows, count]. With no support vectors, each row of the coefficients is a linear model.
Value kernel_values(NodeImport& node, Index count, bool has_vectors) {
  enum class Kernel { linear, polynomial, radial, sigmoid };
  const auto kernel = node.choice<Kernel>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = real_list(node, "kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  if (has_vectors && kernel == Kernel::radial) return radial_kernel(node, count, gamma);
  node.ignore("support_vectors");
  const Value vectors =
      real_matrix(node, has_vectors ? "support_vectors" : "coefficients", DType::f32, count);
  Value products = matmul(feature_rows(node[0], DType::f32), transpose(vectors));
  if (!has_vectors || kernel == Kernel::linear) return products;
  const Value line = products * gamma + offset;
  return kernel == Kernel::sigmoid ? tanh(line) : pow(line, degree);
}

// The vectors of a class have coefficients of one sign, so a margin is the small difference of
// large sums. In f32 it would lose three digits.
Value weighted_sums(const Value& kernels, const Value& coefficients) {
  return matmul(as(kernels, DType::f64), coefficients);
}

double first_intercept(NodeImport& node) {
  const std::vector<double> rho = real_list(node, "rho");
  if (rho.empty()) reject("the attribute rho is missing");
  return rho[0];
}

Value import_support_vector_regressor(NodeImport& node) {
  const bool has_vectors = node.integer("n_supports", 0) != 0;
  Value scores = kernel_values(node, has_vectors ? node.count("n_supports") : 1, has_vectors);
  if (has_vectors)
    scores = weighted_sums(scores, transpose(real_matrix(node, "coefficients", DType::f64, 1)));
  scores = as(scores + first_intercept(node), DType::f32);
  if (node.flag("one_class")) scores = where(greater(scores, 0), scalar_like(scores, 1), -1);
  return transformed(scores, post_transform_of(node));
}

/// Turns the probabilities of each pair of classes into those of the classes, by the second method
/// of Wu, Lin and Weng (2004), with libsvm's rule for stopping.
class PairwiseCoupling {
 public:
  static constexpr int most_sweeps = 100;

  explicit PairwiseCoupling(Index classes)
      : classes_(classes), matrix_(classes * classes), p_(classes), product_(classes) {}

  void start(const float* pairs) {
    std::ranges::fill(matrix_, 0);
    std::ranges::fill(p_, 1 / static_cast<double>(classes_));
    for (Index first = 0; first < classes_; ++first) {
      for (Index second = first + 1; second < classes_; ++second) {
        const double wins = *pairs++, loses = 1 - wins;
        at(first, first) += loses * loses;
        at(second, second) += wins * wins;
        at(first, second) = at(second, first) = -wins * loses;
      }
    }
  }

  /// False if it had converged.
  bool sweep() {
    double form = 0, error = 0;
    for (Index each = 0; each < classes_; ++each) {
      product_[each] = 0;
      for (Index other = 0; other < classes_; ++other)
        product_[each] += at(each, other) * p_[other];
      form += p_[each] * product_[each];
    }
    for (const double each : product_) error = std::max(error, std::abs(each - form));
    if (error < 0.005 / static_cast<double>(classes_)) return false;
    for (Index each = 0; each < classes_; ++each) {
      const double change = (form - product_[each]) / at(each, each), shrink = 1 / (1 + change);
      p_[each] += change;
      form = (form + change * (change * at(each, each) + 2 * product_[each])) * shrink * shrink;
      for (Index other = 0; other < classes_; ++other) {
        product_[other] = (product_[other] + change * at(each, other)) * shrink;
        p_[other] *= shrink;
      }
    }
    return true;
  }

  void store(float* row) const {
    std::ranges::transform(p_, row, [](double each) { return static_cast<float>(each); });
  }

 private:
  double& at(Index row, Index column) { return matrix_[row * classes_ + column]; }

  Index classes_;
  std::vector<double> matrix_, p_, product_;
};

constexpr Index coupled_rows_per_tile = 128;

Resumable couple_rows(CustomTile tile) {
  const Index rows = tile.output_shape()[0], classes = tile.output_shape()[1];
  const Index first = static_cast<Index>(tile.index) * coupled_rows_per_tile;
  PairwiseCoupling coupling(classes);
  for (Index row = first; row < std::min(rows, first + coupled_rows_per_tile); ++row) {
    coupling.start(tile.input<float>(0).data() + row * tile.input_shape(0)[1]);
    for (int sweep = 0; sweep < PairwiseCoupling::most_sweeps && coupling.sweep(); ++sweep)
      co_yield 2 * classes* classes;
    coupling.store(tile.output<float>().data() + row * classes);
    co_yield 2 * classes* classes;
  }
}

Value class_probabilities(NodeImport& node, const Value& margins, Index classes) {
  const auto list = [&](const std::string& name) { return real_matrix(node, name, DType::f32, 1); };
  const Value pairs =
      compose::node(ir::CheckParts{1},
                    {clip(sigmoid(-(margins * list("prob_a") + list("prob_b"))), 1e-7, 1 - 1e-7),
                     integers(margins, {classes * (classes - 1) / 2})});
  const CustomOperator op{
      .name = "pairwise coupling",
      .shape = [classes](const std::vector<Shape>& in) { return Shape{in[0][0], classes}; },
      .tiles =
          [](const std::vector<Shape>& in) {
            return static_cast<std::size_t>(divide_up(in[0][0], coupled_rows_per_tile));
          },
      .rank = 2};
  return resumable(op, couple_rows, {pairs}, [classes](const std::vector<Shape>& in) {
    return 2.0 * PairwiseCoupling::most_sweeps * static_cast<double>(in[0][0]) *
           static_cast<double>(classes * classes);
  });
}

// [rows, pairs of classes] of f64: positive for the first of a pair. A vector of class c has a
// coefficient against each other class, so one product for each class gives its share of all its
// pairs.
Value pair_margins(NodeImport& node, const Indices& counts) {
  const Index classes = std::ssize(counts), pairs = limits::table_size(classes, classes - 1) / 2;
  Index vectors = 0;
  for (const Index count : counts) vectors += limits::table_size(count);
  const Value kernels = kernel_values(node, vectors, true);
  const Value coefficients = transpose(real_matrix(node, "coefficients", DType::f64, classes - 1));
  if (sizes_of(coefficients)[0] != vectors)
    reject("it has coefficients for {} of {} vectors", sizes_of(coefficients)[0], vectors);
  const Value intercepts = reshape(real_matrix(node, "rho", DType::f64, pairs), {pairs});
  if (classes == 2) return weighted_sums(kernels, coefficients) + intercepts;

  Values shares;
  Indices firsts, seconds;
  for (Index each = 0, start = 0; each < classes; start += counts[each++]) {
    const Index end = start + counts[each];
    shares.push_back(
        weighted_sums(slice(kernels, 1, start, end), slice(coefficients, 0, start, end)));
    for (Index other = each + 1; other < classes; ++other) {
      firsts.push_back(each * (classes - 1) + other - 1);
      seconds.push_back(other * (classes - 1) + each);
    }
  }
  const Value all = concat(shares, 1);
  return gather(all, integers(all, firsts), 1) + gather(all, integers(all, seconds), 1) +
         intercepts;
}

// The class that wins the most pairs.
Value most_voted(const Value& margins, Index classes) {
  const Index pairs = classes * (classes - 1) / 2;
  std::vector<double> ballots(limits::table_size(pairs, classes)), if_all_lose;
  for (Index first = 0, pair = 0; first < classes; ++first) {
    if_all_lose.push_back(static_cast<double>(first));
    for (Index second = first + 1; second < classes; ++second, ++pair) {
      ballots[pair * classes + first] = 1;
      ballots[pair * classes + second] = -1;
    }
  }
  const Value votes = matmul(cast(greater(margins, 0), DType::f32),
                             numbers(margins, DType::f32, ballots, {pairs, classes}));
  return argmax(votes + numbers(margins, DType::f32, if_all_lose, {classes}), 1);
}

Values import_support_vector_classifier(NodeImport& node) {
  const Value labels = label_list(node, "classlabels_strings", "classlabels_ints");
  const Index classes = length_of(labels);
  const Indices counts = node.list("vectors_per_class");
  const PostTransform transform = post_transform_of(node);
  const bool has_probabilities = !real_list(node, "prob_a").empty();
  node.ignore("prob_b");
  if (std::ranges::count(counts, 0) == std::ssize(counts)) {
    const Value scores = kernel_values(node, classes, false) + first_intercept(node);
    return {look_up(labels, argmax(scores, 1)), transformed(scores, transform)};
  }
  if (std::ssize(counts) != classes)
    reject("it has vectors for {} classes, and {} labels", counts.size(), classes);
  const Value margins = as(pair_margins(node, counts), DType::f32);
  return {look_up(labels, most_voted(margins, classes)),
          has_probabilities ? transformed(class_probabilities(node, margins, classes), transform)
          : classes == 2    ? both_classes(margins, false, transform)
                            : transformed(margins, transform)};
}

}  // namespace

void add_support_vector_machines(OperatorTable& table) {
  table["ai.onnx.ml.SVMClassifier"] = Operator(import_support_vector_classifier);
  table["ai.onnx.ml.SVMRegressor"] = Operator(import_support_vector_regressor);
}

}  // namespace headrace::onnx
