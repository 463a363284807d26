// Finds attention by where values come from, and not by the nodes in between, which differ with
// each model family and exporter. measure_attention.cpp then checks what those nodes do.

#include <algorithm>

#include "generation/loading/attention_layers.hpp"
#include "graph/composites/attention.hpp"
#include "graph/composites/grouped_attention.hpp"

namespace headrace::generation {
namespace {

using compose::composite_of;
using compose::GroupQueryAttention;

/// For each activation, the latest node that all of it comes from and that does more than change
/// one value: a product, a softmax, an input, or a join of different values.
class Sources {
 public:
  explicit Sources(const DecoderProgram& decoder)
      : decoder_(decoder), sources_(decoder.program.size(), absent) {
    for (ValueId id = 0; id < decoder.program.size(); ++id) {
      if (!decoder.is_activation[id]) continue;
      const ir::Node& node = decoder.program[id];
      ValueId& source = sources_[id];
      for (const ValueId operand : node.operands) {
        if (of(operand) != absent)
          source = source == absent || source == of(operand) ? of(operand) : id;
      }
      if (source == absent || is_matrix_product(node) || node.is<ir::Softmax>()) source = id;
    }
  }

  ValueId of(ValueId id) const { return id != absent ? sources_[id] : absent; }
  const ir::Node* node_of(ValueId id) const {
    return of(id) != absent ? &decoder_.program[of(id)] : nullptr;
  }
  bool is_past(ValueId id) const {
    return of(id) != absent && decoder_.is(of(id), DecoderProgram::Role::past);
  }

  /// If `id` comes from a past input with something new behind it: sets those two.
  bool match_cache(ValueId id, ValueId& past, ValueId& fresh) const {
    const ir::Node* const node = node_of(id);
    if (node == nullptr || node->operands.size() != 2) return false;
    const bool appends = composite_of<compose::AppendToPast>(*node) != nullptr;
    if (!appends && !node->is<ir::Concat>()) return false;
    past = of(node->operands[appends ? 1 : 0]);
    fresh = node->operands[appends ? 0 : 1];
    return is_past(past) && of(fresh) != absent;
  }

 private:
  const DecoderProgram& decoder_;
  std::vector<ValueId> sources_;
};

bool match_caches(const DecoderProgram& decoder, const Sources& sources, ValueId keys,
                  ValueId values, AttentionLayer& layer) {
  for (const ValueId output : decoder.program.outputs) {
    if (sources.of(output) == sources.of(keys)) layer.present_key = output;
  }
  return sources.match_cache(keys, layer.past_key, layer.key) &&
         sources.match_cache(values, layer.past_value, layer.value);
}

bool match_written_out(const DecoderProgram& decoder, const Sources& sources,
                       AttentionLayer& layer) {
  const ir::Node& node = decoder.program[layer.result];
  const ir::Node* const softmax =
      node.is<ir::Matmul>() ? sources.node_of(node.operands[0]) : nullptr;
  if (softmax == nullptr || !softmax->is<ir::Softmax>()) return false;
  layer.scores = softmax->operands[0];
  layer.products = sources.of(layer.scores);
  const ir::Node& products = decoder.program[layer.products];
  if (!products.is<ir::Matmul>()) return false;
  layer.query = products.operands[0];
  return match_caches(decoder, sources, products.operands[1], node.operands[1], layer);
}

bool match_standard(const DecoderProgram& decoder, const Sources& sources, AttentionLayer& layer) {
  const ir::Node& node = decoder.program[layer.composite];
  const auto* op = composite_of<compose::MultiHeadAttention>(node);
  if (op == nullptr) return false;
  layer.query = node.operands[0];
  layer.scores = node.operand(3);
  layer.scale = op->scale.value_or(0);
  layer.cap = std::max(op->cap, 0.0);
  layer.window = op->left + 1;
  return match_caches(decoder, sources, node.operands[1], node.operands[2], layer);
}

bool match_grouped(DecoderProgram& decoder, const Sources& sources, const ModelFolder& folder,
                   AttentionLayer& layer) {
  using enum GroupQueryAttention::Operand;
  const ir::Node& node = decoder.program[layer.composite];
  const auto* op = composite_of<GroupQueryAttention>(node);
  if (op == nullptr) return false;
  const auto refuse = [&](std::string_view what) {
    fail(ErrorCode::unsupported, "{} {}", node.origin->describe(), what);
  };
  if (!op->causal) refuse("is not causal");
  if (!sources.is_past(node.operands[past_keys]) || !sources.is_past(node.operands[past_values]))
    refuse("has no KV cache of its own among the model's inputs");
  layer.past_key = sources.of(node.operands[past_keys]);
  layer.past_value = sources.of(node.operands[past_values]);
  layer.scores = node.operands[score_bias];
  layer.heads = op->heads;
  layer.key_heads = op->key_heads;
  layer.depth = op->depth({decoder.program, node.operands});
  if (!ir::is_known(layer.depth)) layer.depth = folder.head_depth.value_or(0);
  if (layer.depth == 0) refuse("has heads of a size that neither it nor the configuration gives");
  layer.scale = op->scale;
  layer.cap = std::max(op->cap, 0.0);
  layer.window = op->window;
  for (const ValueId past : {layer.past_key, layer.past_value})
    decoder.program[past].type.sizes = {1, layer.key_heads, ir::unknown, layer.depth};
  return true;
}

}  // namespace

std::vector<AttentionLayer> find_attention_layers(DecoderProgram& decoder,
                                                  const ModelFolder& folder) {
  const ir::Program& program = decoder.program;
  const Sources sources(decoder);
  std::vector<AttentionLayer> layers;
  for (ValueId id = 0; id < program.size(); ++id) {
    if (!decoder.is_activation[id]) continue;
    AttentionLayer layer{id};
    const auto* result = program[id].as<ir::Result>();
    if (result != nullptr && result->index == 0) layer.composite = program[id].operands[0];
    if (program[id].is<ir::Composite>() && program[id].results.empty()) layer.composite = id;
    if (layer.composite == absent ? match_written_out(decoder, sources, layer)
                                  : match_grouped(decoder, sources, folder, layer) ||
                                        match_standard(decoder, sources, layer))
      layers.push_back(std::move(layer));
  }

  for (ValueId id = 0; id < program.size(); ++id) {
    if (!decoder.is(id, DecoderProgram::Role::past)) continue;
    const auto readers = std::ranges::count(layers, id, &AttentionLayer::past_key) +
                         std::ranges::count(layers, id, &AttentionLayer::past_value);
    if (readers == 1) continue;
    fail(ErrorCode::unsupported,
         "its input \"{}\" is not the past keys or values of one attention in a form that Headrace "
         "knows: GroupQueryAttention, Attention, or two MatMuls of floats around a Softmax",
         decoder.inputs[program[id].as<ir::Input>()->index].name);
  }
  if (layers.empty())
    reject("it is not a decoder with a KV cache: no attention reads past keys and values");
  return layers;
}

}  // namespace headrace::generation
