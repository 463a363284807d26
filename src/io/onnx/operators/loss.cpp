#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value likelihood_loss(NodeImport& node, const Value& log_probabilities) {
  const Value given =
      reshape(as(node[1], DType::i64),
              concat({slice(shape_of(node[0]), 0, 0, 1), slice(shape_of(node[0]), 0, 2)}, 0));
  const Value ignored = node.find("ignore_index") != nullptr
                            ? equal(given, node.integer("ignore_index", 0))
                            : not_equal(given, given);
  const Value labels = where(ignored, 0, given);
  const Value weights = node.maybe(2) ? gather(widened(node[2]), labels)
                                      : scalar(labels, log_probabilities.dtype(), 1);
  const Value chosen = squeeze(gather_elements(log_probabilities, unsqueeze(labels, {1}), 1), {1});
  Value loss = where(ignored, 0, -chosen * weights);
  const int reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction != 2) loss = sum(loss);
  if (reduction == 0) loss = loss / sum(where(ignored, 0, weights));
  return as(loss, node[0].dtype());
}

}  // namespace

void add_loss_operators(OperatorTable& table) {
  table["NegativeLogLikelihoodLoss"] =
      Operator([](NodeImport& node) { return likelihood_loss(node, widened(node[0])); });
  table["SoftmaxCrossEntropyLoss"] = Operator([](NodeImport& node) {
    const Value log_probabilities = log_softmax(widened(node[0]), 1);
    return Values{likelihood_loss(node, log_probabilities), as(log_probabilities, node[0].dtype())};
  });
}

}  // namespace headrace::onnx
