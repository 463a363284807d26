// Each function here probes all layers at once, since a probe plans the whole decoder.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/fail.hpp"
#include "base/floats.hpp"
#include "generation/loading/attention_layers.hpp"
#include "generation/loading/probe.hpp"

namespace headrace::generation {
namespace {

using Layers = std::vector<AttentionLayer*>;
using Floats = std::vector<float>;

// The past of the short probes. With the new key, it shows a slope and the order of the keys.
constexpr Index short_past = 2, short_keys = short_past + 1;
constexpr Index deepest_cached_head = 1024;

[[noreturn]] void refuse_layer(const DecoderProgram& decoder, const AttentionLayer& layer,
                               std::string_view why) {
  fail(ErrorCode::unsupported, "the attention that ends in {} {}",
       decoder.program[layer.result].origin->describe(), why);
}

void measure_heads(const DecoderProgram& decoder, const Layers& layers) {
  Probe probe(decoder, short_past);
  for (const AttentionLayer* layer : layers) {
    for (const ValueId id :
         {layer->query, layer->key, layer->value, layer->result, layer->past_value})
      probe.ask_sizes(id);
  }
  const std::vector<Probe::Answer> answers = std::move(probe).run();
  auto answer = answers.begin();
  for (AttentionLayer* layer : layers) {
    const auto count = [&] { return ir::product((answer++)->sizes()); };
    const Index query = count(), key = count(), value = count(), result = count();
    layer->depth = (answer++)->sizes().back();
    if (key != value || query != result)
      refuse_layer(decoder, *layer, "has keys and values of different sizes");
    if (key == 0 || layer->depth == 0 || key % layer->depth != 0 || query % key != 0)
      refuse_layer(decoder, *layer, "has heads that do not divide its queries and keys");
    layer->heads = query / layer->depth;
    layer->key_heads = key / layer->depth;
  }
}

// Each layer's scores, [head, key], if every product of a query and a key is `product`.
std::vector<Probe::Answer> scores_for(const DecoderProgram& decoder, const Layers& layers,
                                      float product) {
  Probe probe(decoder, short_past);
  for (const AttentionLayer* layer : layers) {
    if (layer->products != absent) {
      Floats query(layer->heads * layer->depth);
      for (Index head = 0; head < layer->heads; ++head) query[head * layer->depth] = product;
      probe.assume(layer->query, query);
      for (const ValueId keys : {layer->key, layer->past_key}) probe.assume(keys, Floats{1});
    }
    probe.ask_numbers(layer->scores);
  }
  return std::move(probe).run();
}

void measure_slopes(const DecoderProgram& decoder, AttentionLayer& layer,
                    std::span<const float> bias) {
  const auto rows = std::ssize(bias) / short_keys;
  if (std::ssize(bias) % short_keys != 0 || (rows != 1 && rows != layer.heads))
    refuse_layer(decoder, layer, "does not have one score for each head and key");
  for (Index head = 0; head < layer.heads; ++head) {
    const float* const own = &bias[head % rows * short_keys + short_past];
    const double slope = own[0] - own[-1];
    layer.slopes.push_back(slope < 1000 ? slope : 0);  // More is a window of one key.
  }
  if (std::ranges::count(layer.slopes, 0) == layer.heads) layer.slopes.clear();
}

void measure_scores(const DecoderProgram& decoder, const Layers& layers) {
  constexpr float large = 0x1p20F;  // Any cap has been reached by then.
  const auto at_zero = scores_for(decoder, layers, 0), at_one = scores_for(decoder, layers, 1),
             at_large = scores_for(decoder, layers, large);
  for (std::size_t index = 0; index < layers.size(); ++index) {
    AttentionLayer& layer = *layers[index];
    measure_slopes(decoder, layer, at_zero[index].numbers());
    if (layer.products == absent) continue;
    const auto gain = [&](const std::vector<Probe::Answer>& scores) {
      return double{scores[index].numbers()[short_past]} - at_zero[index].numbers()[short_past];
    };
    layer.scale = gain(at_one);
    if (!(layer.scale > 0))
      refuse_layer(decoder, layer, "does not scale a product of its operands");
    if (gain(at_large) < layer.scale * large / 2) {
      layer.cap = gain(at_large);
      layer.scale = layer.cap * std::atanh(layer.scale / layer.cap);
    }
  }
}

// How many keys the first head of each layer sees after that past. They must be the latest.
Indices visible_keys(const DecoderProgram& decoder, const Layers& layers, Index past) {
  Probe probe(decoder, past);
  for (const AttentionLayer* layer : layers) {
    if (layer->products != absent) probe.assume(layer->products, Floats{0});
    probe.ask_numbers(layer->scores, past + 1);
  }
  Indices counts;
  for (const Probe::Answer& answer : std::move(probe).run()) {
    const AttentionLayer& layer = *layers[counts.size()];
    const std::span<const float> scores = answer.numbers();
    Index seen = 0;
    for (Index back = 0; back < std::ssize(scores); ++back) {
      const double expected =
          layer.slopes.empty() ? 0 : -layer.slopes[0] * static_cast<double>(back);
      const double excess = scores.rbegin()[back] - scores.back() - expected;
      if (excess < -1000) continue;
      if (seen++ != back || !(std::abs(excess) <= 0.01 * (1 + std::abs(scores.back()) - expected)))
        refuse_layer(decoder, layer, "has a mask that is not causal, a sliding window or ALiBi");
    }
    counts.push_back(seen);
  }
  return counts;
}

void narrow_window(AttentionLayer& layer, Index window) {
  layer.window = layer.window == 0 ? window : std::min(layer.window, window);
}

void measure_windows(const DecoderProgram& decoder, const Layers& layers, Index context_length) {
  if (context_length < 2) return;
  // Attention within fixed chunks would pass for a window at any one length.
  const Indices last = visible_keys(decoder, layers, context_length - 1);
  const Indices before = visible_keys(decoder, layers, context_length - 2);
  for (std::size_t index = 0; index < layers.size(); ++index) {
    if (before[index] != std::min(last[index], context_length - 1))
      refuse_layer(decoder, *layers[index], "has a window that does not slide");
    if (last[index] < context_length) narrow_window(*layers[index], last[index]);
  }
}

// A file may make its window by handing on only the latest keys.
void measure_kept_keys(const DecoderProgram& decoder, Layers layers, Index context_length) {
  std::erase_if(layers, [](const AttentionLayer* each) { return each->present_key == absent; });
  Probe probe(decoder, context_length - 1);
  for (const AttentionLayer* layer : layers) probe.ask_sizes(layer->present_key);
  const std::vector<Probe::Answer> answers = std::move(probe).run();
  for (std::size_t index = 0; index < layers.size(); ++index) {
    AttentionLayer& layer = *layers[index];
    const Index kept = ir::product(answers[index].sizes()) / (layer.key_heads * layer.depth);
    if (kept + 1 < context_length) narrow_window(layer, kept + 1);
  }
}

// Seeded operands of a layer, and what its measures make of them.
struct Trial {
  Trial(const AttentionLayer& layer, std::mt19937& random) {
    const auto draw = [&](Index vectors, double size) {
      std::uniform_real_distribution<float> uniform(-1, 1);
      Floats elements(vectors * layer.depth);
      for (float& each : elements) each = uniform(random) * static_cast<float>(size);
      return elements;
    };
    // The scores then spread over about 1, whatever the scale.
    query = draw(layer.heads, 3 / (layer.scale * std::sqrt(layer.depth)));
    key = draw(layer.key_heads, 1);
    value = draw(layer.key_heads, 1);
    past_keys = draw(layer.key_heads * short_past, 1);
    past_values = draw(layer.key_heads * short_past, 1);
  }

  std::vector<double> expected(const AttentionLayer& layer) const {
    std::vector<double> result(query.size());
    for (Index head = 0; head < layer.heads; ++head) {
      const Index shared = head / (layer.heads / layer.key_heads), depth = layer.depth;
      const auto row = [&](const Floats& past, const Floats& fresh, Index position) {
        return position < short_past ? &past[(shared * short_past + position) * depth]
                                     : &fresh[shared * depth];
      };
      const std::span sums(&result[head * depth], depth);
      double total = 0;
      for (Index back = 0; back < short_keys && (layer.window == 0 || back < layer.window);
           ++back) {
        const float* const keys = row(past_keys, key, short_past - back);
        double score =
            layer.scale * std::inner_product(keys, keys + depth, &query[head * depth], 0.0);
        if (layer.cap > 0) score = layer.cap * std::tanh(score / layer.cap);
        if (!layer.slopes.empty()) score -= layer.slopes[head] * static_cast<double>(back);
        total += std::exp(score);
        for (Index i = 0; i < depth; ++i)
          sums[i] += std::exp(score) * row(past_values, value, short_past - back)[i];
      }
      for (double& sum : sums) sum /= total;
    }
    return result;
  }

  Floats query, key, value, past_keys, past_values;
};

// From [head, key, depth] to the order of a past input, whose open axis may come before its heads.
Floats in_order_of(const ir::Type& past, const AttentionLayer& layer, const Floats& elements) {
  if (past.rank() != 4 || ir::is_known(past.sizes[1])) return elements;
  Floats ordered;
  for (Index key = 0; key < short_past; ++key) {
    for (Index head = 0; head < layer.key_heads; ++head)
      std::copy_n(&elements[(head * short_past + key) * layer.depth], layer.depth,
                  std::back_inserter(ordered));
  }
  return ordered;
}

void check_results(const DecoderProgram& decoder, const Layers& layers) {
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): every load must check the same.
  std::vector<std::vector<double>> expected;
  Probe probe(decoder, short_past);
  for (const AttentionLayer* layer : layers) {
    const Trial trial(*layer, random);
    probe.assume(layer->query, trial.query);
    probe.assume(layer->key, trial.key);
    probe.assume(layer->value, trial.value);
    probe.assume(layer->past_key,
                 in_order_of(decoder.program[layer->past_key].type, *layer, trial.past_keys));
    probe.assume(layer->past_value,
                 in_order_of(decoder.program[layer->past_value].type, *layer, trial.past_values));
    probe.ask_numbers(layer->result);
    expected.push_back(trial.expected(*layer));
  }
  const std::vector<Probe::Answer> answers = std::move(probe).run();
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const AttentionLayer& layer = *layers[index];
    const bool rounds = is_half(decoder.program[layer.result].type.dtype) ||
                        is_half(decoder.program[layer.past_key].type.dtype);
    const auto is_near = [&](double a, double b) {
      return std::abs(a - b) < (rounds ? 3e-2 : 1e-4);
    };
    if (!std::ranges::equal(answers[index].numbers(), expected[index], is_near))
      refuse_layer(decoder, layer, "computes more than a softmax of scaled products of its cache");
  }
}

}  // namespace

void measure_attention_layers(const DecoderProgram& decoder, Index context_length,
                              std::vector<AttentionLayer>& layers) {
  Layers ungrouped, masked;
  for (AttentionLayer& layer : layers) {
    if (!layer.is_grouped()) ungrouped.push_back(&layer);
    if (layer.scores != absent) masked.push_back(&layer);
  }
  measure_heads(decoder, ungrouped);
  for (AttentionLayer& layer : layers) {
    if (layer.depth > deepest_cached_head)
      refuse_layer(decoder, layer, "has heads of more than 1024 elements");
    if (layer.scale == 0) layer.scale = 1 / std::sqrt(layer.depth);
  }
  measure_scores(decoder, masked);
  measure_windows(decoder, masked, context_length);
  measure_kept_keys(decoder, ungrouped, context_length);
  check_results(decoder, ungrouped);
}

}  // namespace headrace::generation
