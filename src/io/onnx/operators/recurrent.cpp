#include "graph/composites/recurrent.hpp"

#include <algorithm>
#include <cctype>

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

/// Gives a node's activations in turn. Each takes the next alpha and beta if it has any.
class Activations {
 public:
  explicit Activations(NodeImport& node) {
    if (const auto* names = node.find("activations")) names_ = names->strings;
    if (const auto* alphas = node.find("activation_alpha")) alphas_ = alphas->floats;
    if (const auto* betas = node.find("activation_beta")) betas_ = betas->floats;
  }

  GateActivation next(const GateActivation& usual) {
    using enum GateActivation::Kind;
    struct Known {
      std::string_view name;
      GateActivation::Kind kind;
      std::optional<float> alpha = {}, beta = {};
    };
    static constexpr Known all[] = {{"sigmoid", sigmoid},
                                    {"tanh", tanh},
                                    {"relu", relu},
                                    {"softplus", softplus},
                                    {"softsign", softsign},
                                    {"leakyrelu", leaky_relu, 0.01F},
                                    {"thresholdedrelu", thresholded_relu, 1},
                                    {"elu", elu, 1},
                                    {"affine", affine, 1, 0},
                                    {"scaledtanh", scaled_tanh, 1, 1},
                                    {"hardsigmoid", hard_sigmoid, 0.2F, 0.5F}};
    if (names_.empty()) return usual;
    std::string name(take(names_, {}));
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    const Known* const found = std::ranges::find(all, name, &Known::name);
    if (found == std::end(all)) reject("\"{}\" is not an activation", name);
    return {found->kind, found->alpha ? take(alphas_, *found->alpha) : 0,
            found->beta ? take(betas_, *found->beta) : 0};
  }

 private:
  template <class T>
  static T take(std::vector<T>& list, T fallback) {
    if (list.empty()) return fallback;
    const T first = list.front();
    list.erase(list.begin());
    return first;
  }

  std::vector<std::string_view> names_;
  std::vector<float> alphas_, betas_;
};

RecurrentLayer read_layer(NodeImport& node, RecurrentCell::Kind kind) {
  if (node.opset() < 7) node.ignore("output_sequence");
  const int direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const RecurrentCell cell{
      .kind = kind,
      .clip = node.real("clip", 0),
      .reset_after = kind == RecurrentCell::Kind::gru && node.flag("linear_before_reset"),
      .coupled = kind == RecurrentCell::Kind::lstm && node.flag("input_forget")};
  RecurrentLayer layer{std::vector(direction == 2 ? 2 : 1, cell), node.count("hidden_size", 0),
                       direction == 1, node.flag("layout")};
  Activations activations(node);
  for (RecurrentCell& each : layer.cells) {
    for (const GateActivation& usual : cell.usual_activations())
      each.activations.push_back(activations.next(usual));
  }
  return layer;
}

Operator recurrent(RecurrentCell::Kind kind) {
  return Operator([kind](NodeImport& node) {
    return composite_results(define(read_layer(node, kind)), node.inputs(3, 8));
  });
}

// Its weights are transposed.
Values import_quantized_lstm(NodeImport& node) {
  const RecurrentLayer layer = read_layer(node, RecurrentCell::Kind::lstm);
  const Index directions = std::ssize(layer.cells);
  const auto weights = [&](std::size_t index, std::string_view name) {
    if (node[index].dtype() != DType::u8 && node[index].dtype() != DType::i8)
      reject("{} must be u8 or i8, but is {}", name, to_string(node[index].dtype()));
    return transpose(with_rank(node[index], 3, name), {0, 2, 1});
  };
  Values in = node.inputs(3, 8);
  in[1] = weights(1, "W");
  in[2] = weights(2, "R");
  for (const std::size_t index : {8, 9, 10, 11})
    in.push_back(reshape(node[index], {directions, -1}));
  return composite_results(define(layer), in);
}

}  // namespace

void add_recurrent_operators(OperatorTable& table) {
  table["RNN"] = recurrent(RecurrentCell::Kind::rnn);
  table["GRU"] = recurrent(RecurrentCell::Kind::gru);
  table["LSTM"] = recurrent(RecurrentCell::Kind::lstm);
  table["com.microsoft.DynamicQuantizeLSTM"] = Operator(import_quantized_lstm);
}

}  // namespace headrace::onnx
