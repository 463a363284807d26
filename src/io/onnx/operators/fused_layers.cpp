// ONNX Runtime's operators that are a few standard ones in one. Each is taken apart again, so that
// the compiler has one form to fuse.

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

// `parameters` are named as the attributes of the activation's own operator.
Value activated(NodeImport& node, const Value& x, std::vector<AttributeProto> parameters) {
  constexpr std::string_view known[] = {"Clip",        "Elu",
                                        "HardSigmoid", "HardSwish",
                                        "LeakyRelu",   "ParametricSoftplus",
                                        "Relu",        "ScaledTanh",
                                        "Selu",        "Sigmoid",
                                        "Softplus",    "Softsign",
                                        "Tanh",        "ThresholdedRelu"};
  constexpr Index bounds_as_attributes = 10;
  const std::string_view name = node.text("activation", "");
  if (name.empty()) return x;
  if (std::ranges::count(known, name) == 0) fail(ErrorCode::unsupported, "the activation {}", name);
  return node.as_standard(name, {x}, bounds_as_attributes, std::move(parameters));
}

Value import_fused_gemm(NodeImport& node) {
  std::vector<AttributeProto> parameters;
  for (const std::string_view name : {"alpha", "beta", "gamma"}) {
    if (const AttributeProto* given = node.find("activation_" + std::string(name)))
      parameters.push_back({.name = name, .f = given->f});
  }
  return activated(node, node.as_standard("Gemm", node.inputs(2, 3)), std::move(parameters));
}

Value import_fused_convolution(NodeImport& node) {
  const bool clips = node.text("activation", "") == "Clip";
  std::vector<AttributeProto> parameters;
  if (const AttributeProto* given = node.find("activation_params")) {
    if (!given->floats.empty())
      parameters.push_back({.name = clips ? "min" : "alpha", .f = given->floats[0]});
    if (given->floats.size() > 1)
      parameters.push_back({.name = clips ? "max" : "beta", .f = given->floats[1]});
  }
  const Value y = node.as_standard("Conv", node.inputs(2, 3));
  return activated(node, node.maybe(3) ? y + node[3] : y, std::move(parameters));
}

Value import_fused_matmul(NodeImport& node) {
  const auto operand = [&](std::size_t index, std::string_view batch_moved,
                           std::string_view transposed) {
    const Value x = node.flag(batch_moved) ? move_axis(node[index], 0, -2) : node[index];
    const bool is_vector = type_of(x).ranked && rank_of(x) == 1;
    return node.flag(transposed) && !is_vector ? move_axis(x, -1, -2) : x;
  };
  const Value a = operand(0, "transBatchA", "transA");
  const Value y = matmul(a, operand(1, "transBatchB", "transB"));
  const double alpha = node.real("alpha", 1);
  return alpha != 1 ? as(widened(y) * alpha, y.dtype()) : y;
}

// `x` has its channels where the node says.
Value group_norm_of(NodeImport& node, const Value& x) {
  const Index channels = node.flag("channels_last", true) ? -1 : 1;
  const Value y = node.as_standard(
      "GroupNormalization", {move_axis(widened(x), channels, 1), node[1], node[2]}, 21,
      {{.name = "num_groups", .i = node.count("groups")},
       {.name = "epsilon", .f = static_cast<float>(node.real("epsilon", 1e-5F))}});
  return as(move_axis(node.flag("activation") ? silu(y) : y, 1, channels), x.dtype());
}

/// (skip): one of [batch, channels] is the same for every pixel.
struct AlignSkip {
  bool channels_last = true;

  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 4); }
  Value decompose(const Values& in) const {
    if (rank_of(in[0]) != 2) return with_rank(in[0], 4, "skip");
    return unsqueeze(in[0], channels_last ? Axes{1, 2} : Axes{2, 3});
  }
  HEADRACE_ATTRIBUTES(AlignSkip, channels_last);
};

Values import_skip_group_norm(NodeImport& node) {
  const bool channels_last = node.flag("channels_last", true);
  Value total = node[0] + written_out(AlignSkip{channels_last}, {node[3]});
  if (node.maybe(4)) total = total + (channels_last ? node[4] : along(node[4], 1, 4));
  return {group_norm_of(node, total), total};
}

Value import_split_gelu(NodeImport& node) {
  const Value x = node[0] + node[1], half = unsqueeze(size_along(x, -1) / 2, {0});
  const auto part = [&](const Value& start) {
    return compose::node(ir::Slice{}, {x, start, start + half, integers(x, {-1})});
  };
  return part(integers(x, {0})) * gelu(part(half));
}

// The standard's operator, with the channels last in its result and in its first `turned` inputs.
Operator channels_last(std::string_view name, std::size_t turned) {
  return Operator([=](NodeImport& node) {
    const Index channels = node.flag("channels_last", name != "QLinearConv") ? -1 : 1;
    Values inputs = node.inputs(turned, std::max(turned, node.input_count()));
    for (std::size_t index = 0; index < turned; ++index)
      inputs[index] = move_axis(inputs[index], channels, 1);
    return move_axis(node.as_standard(name, inputs), 1, channels);
  });
}

}  // namespace

void add_fused_layers(OperatorTable& table) {
  table["com.microsoft.FusedConv"] = Operator(import_fused_convolution);
  table["com.microsoft.FusedGemm"] = Operator(import_fused_gemm);
  table["com.microsoft.FusedMatMul"] = table["com.microsoft.TransposeMatMul"] =
      Operator(import_fused_matmul);
  table["com.microsoft.GroupNorm"] =
      Operator([](NodeImport& node) { return group_norm_of(node, node[0]); });
  table["com.microsoft.SkipGroupNorm"] = Operator(import_skip_group_norm);
  table["com.microsoft.BiasAdd"] =
      Operator([](NodeImport& node) { return node[0] + node[1] + node[2]; });
  table["com.microsoft.BiasGelu"] =
      Operator([](NodeImport& node) { return gelu(node[0] + node[1]); });
  table["com.microsoft.BiasSplitGelu"] = Operator(import_split_gelu);
  table["com.microsoft.GemmFastGelu"] = Operator([](NodeImport& node) {
    const Value product = matmul(node[0], node[1]);
    return gelu_tanh(node.maybe(2) ? product + node[2] : product);
  });
  table["com.microsoft.NhwcConv"] = channels_last("Conv", 2);
  table["com.microsoft.NhwcMaxPool"] = channels_last("MaxPool", 1);
  table["com.microsoft.QLinearConv"] = channels_last("QLinearConv", 1);
}

}  // namespace headrace::onnx
