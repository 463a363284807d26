#include "generation/loading/step_program.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "generation/loading/attention_layers.hpp"
#include "generation/loading/position_tables.hpp"
#include "generation/loading/probe.hpp"
#include "generation/loading/wanted_rows.hpp"
#include "graph/composites/grouped_attention.hpp"
#include "graph/composites/quantization.hpp"
#include "kernels/problems.hpp"
#include "platform/paths.hpp"

namespace headrace::generation {
namespace {

using GroupedOperand = compose::GroupQueryAttention::Operand;

/// A rotary table that may have a second form for long sequences.
struct RotaryTable {
  ValueId usual = absent, when_long = absent;
};

/// Rewrites a copy of the decoder's program, whose nodes keep their ids until `finish`.
class StepWriter {
 public:
  StepWriter(const DecoderProgram& decoder, Index long_table_offset, StepRules& rules)
      : decoder_(decoder),
        long_table_offset_(long_table_offset),
        rules_(rules),
        program_(decoder.program) {
    ir::Builder builder(program_, std::make_shared<ir::Origin>(ir::Origin{"input", "step"}));
    const auto add = [&](DType dtype, Indices sizes) {
      const ir::Input input{static_cast<int>(inputs_.size())};
      inputs_.push_back(builder.leaf(input, {dtype, std::move(sizes)}));
    };
    add(DType::i64, {ir::unknown, 1});
    add(DType::i32, {ir::unknown, 2});
    add(DType::boolean, {ir::unknown, 1});
    add(DType::i32, {ir::unknown});
    while (inputs_.size() < StepProgram::input_count) add(DType::u8, {1});
    positions_ = build(inputs_[StepProgram::places], {inputs_[StepProgram::places]},
                       [](const compose::Values& in) {
                         return maximum(cast(compose::pick(in[0], 1, 1), DType::i64), 0);
                       });
  }

  void replace_inputs() {
    for (ValueId id = 0; id < decoder_.program.size(); ++id) {
      const bool is_tokens = decoder_.is(id, DecoderProgram::Role::tokens);
      if (!is_tokens && !decoder_.is(id, DecoderProgram::Role::positions)) continue;
      const ir::Type& type = decoder_.program[id].type;
      if (is_tokens && type.ranked && type.sizes[0] == 1) rules_.has_one_row = true;
      replacements_[id] =
          build(id, {inputs_[StepProgram::tokens], positions_}, [&](const compose::Values& in) {
            return compose::as(is_tokens ? in[0] : unsqueeze(in[1], {1}), type.dtype);
          });
    }
  }

  void replace_attention(const AttentionLayer& layer, ir::CachedAttention op) {
    std::vector<ValueId> operands = layer.is_grouped()
                                        ? grouped_operands(layer, op)
                                        : std::vector{layer.query, layer.key, layer.value};
    const ValueId query = layer.is_grouped() ? absent : layer.query;
    operands.resize(kernels::CachedAttentionProblem::cache(0), absent);
    operands[kernels::CachedAttentionProblem::places] = inputs_[StepProgram::places];
    operands.insert(operands.end(), inputs_.begin() + StepProgram::caches, inputs_.end());
    operands.push_back(query);
    const DType dtype = program_[layer.result].type.dtype;
    replacements_[layer.result] = build(layer.result, operands, [&](compose::Values in) {
      const Value like = in.back();
      in.pop_back();
      for (std::size_t index = 0; index < 3; ++index) {
        const Index heads = index == 0 ? op.heads : op.key_heads;
        in[index] = reshape(compose::as(in[index], DType::f32), {-1, heads * op.depth});
      }
      if (!layer.slopes.empty()) {
        in[kernels::CachedAttentionProblem::slopes] =
            compose::numbers(in[0], DType::f32, layer.slopes, {op.heads});
      }
      const Value y = compose::node(op, in);
      return compose::as(like ? reshape(y, shape_of(like)) : unsqueeze(y, {1}), dtype);
    });
  }

  /// Gives the program whose output is the logits of every row.
  ir::Program finish() && {
    for (ir::Node& node : program_.nodes) {
      for (ValueId& operand : node.operands) {
        if (const auto found = replacements_.find(operand); found != replacements_.end())
          operand = found->second;
      }
    }
    const ValueId logits = program_.outputs.front();
    tabulate_positions(decoder_, rules_.context_length, positions_, logits, program_);
    return std::move(program_).extract(std::array{logits, inputs_[StepProgram::wanted]});
  }

 private:
  template <class Build>
  ValueId build(ValueId origin, const std::vector<ValueId>& operands, const Build& make) {
    ir::Builder builder(program_, program_[origin].origin);
    return compose::with_values(
               builder, operands,
               [&](const compose::Values& in) { return compose::Values{make(in)}; })
        .front();
  }

  // The operands of `ir::CachedAttention`, as far as the node has them.
  std::vector<ValueId> grouped_operands(const AttentionLayer& layer, ir::CachedAttention& op) {
    using Problem = kernels::CachedAttentionProblem;
    const ir::Node& node = decoder_.program[layer.composite];
    const auto& grouped = *compose::composite_of<compose::GroupQueryAttention>(node);
    ir::Builder builder(program_, node.origin);
    std::vector<ValueId> operands = compose::with_values(
        builder, node.operands,
        [&](const compose::Values& in) { return grouped.split(in, op.depth); });
    operands.resize(Problem::slopes, absent);
    op.interleaved = grouped.interleaved;
    if (node.operands[GroupedOperand::cosines] != absent) {
      const ValueId given = node.operands[GroupedOperand::rotary_positions];
      operands[Problem::cosines] = angles(node.operands[GroupedOperand::cosines], given);
      operands[Problem::sines] = angles(node.operands[GroupedOperand::sines], given);
    }
    if (const ValueId sinks = node.operands[GroupedOperand::sinks]; sinks != absent) {
      operands[Problem::sinks] = build(layer.result, {sinks}, [&](const compose::Values& in) {
        return expand(compose::as(in[0], DType::f32), {op.heads});
      });
    }
    return operands;
  }

  // Each row's part of a rotary table.
  ValueId angles(ValueId id, ValueId given_positions) {
    const RotaryTable table = rotary_table(id);
    const ValueId turns = given_positions != absent ? given_positions : positions_;
    return build(id, {table.usual, table.when_long, turns, inputs_[StepProgram::is_long]},
                 [](const compose::Values& in) {
                   const auto rows = [&](const Value& all, const Value& numbers) {
                     return compose::as(gather(all, reshape(numbers, {-1})), DType::f32);
                   };
                   if (!in[1]) return rows(in[0], in[2]);
                   const Value usual = where(in[3], 0, reshape(in[2], {-1, 1}));
                   return where(in[3], rows(in[1], in[2]), rows(in[0], usual));
                 });
  }

  RotaryTable rotary_table(ValueId id) {
    const auto [entry, is_new] = rotary_tables_.try_emplace(id, RotaryTable{id});
    RotaryTable& table = entry->second;
    if (!is_new) return table;
    if (long_table_offset_ != 0) {
      rules_.short_length = long_table_offset_;
      table.when_long = build(
          id, {id}, [&](const compose::Values& in) { return slice(in[0], 0, long_table_offset_); });
    } else if (const ir::Node& node = decoder_.program[id]; node.is<ir::Choose>()) {
      const auto chosen = [&](Index length) {
        Probe probe(decoder_, length - 1);
        probe.ask_numbers(node.operands[2]);
        return node.operands[std::move(probe).run()[0].numbers()[0] == 0 ? 0 : 1];
      };
      table = {chosen(1), chosen(rules_.context_length)};
      Index low = 1, high = rules_.context_length;
      while (table.usual != table.when_long && high - low > 1) {
        const Index middle = std::midpoint(low, high);
        (chosen(middle) == table.usual ? low : high) = middle;
      }
      if (table.usual != table.when_long) rules_.short_length = low;
    }
    return table;
  }

  const DecoderProgram& decoder_;
  const Index long_table_offset_;
  StepRules& rules_;
  ir::Program program_;
  std::vector<ValueId> inputs_;
  ValueId positions_ = absent;  // i64 [rows]
  std::map<ValueId, ValueId> replacements_;
  std::map<ValueId, RotaryTable> rotary_tables_;
};

// A sequence cannot pass the end of a rotary table, whatever the configuration says.
Index context_length_of(const DecoderProgram& decoder, const std::vector<AttentionLayer>& layers,
                        const ModelFolder& folder, std::size_t asked) {
  Index most = INT32_MAX;
  for (const AttentionLayer& layer : layers) {
    const ValueId table = layer.is_grouped()
                              ? decoder.program[layer.composite].operands[GroupedOperand::cosines]
                              : absent;
    if (table != absent && decoder.program[table].type.element_count() > 0)
      most = std::min(
          most, decoder.program[table].type.sizes.at(0) - folder.long_table_offset.value_or(0));
  }
  if (folder.long_table_offset && (most == INT32_MAX || most < 1))
    fail(
        ErrorCode::unsupported,
        "its configuration joins two rotary tables, but no GroupQueryAttention reads such a table");
  if (std::cmp_greater(asked, most))
    reject("context_length is {}, but the model has only {} positions", asked, most);
  if (asked != 0) return static_cast<Index>(asked);
  if (!folder.context_length && most == INT32_MAX)
    reject(
        "no genai_config.json or config.json beside it gives a context length; set context_length");
  return std::min(folder.context_length.value_or(most), most);
}

}  // namespace

StepProgram make_step_program(const ModelFolder& folder, const LanguageModelOptions& options) {
  DecoderProgram decoder = read_decoder(folder);
  try {
    std::vector<AttentionLayer> layers = find_attention_layers(decoder, folder);
    StepRules rules{context_length_of(decoder, layers, folder, options.context_length)};
    check_position_tables(decoder, rules.context_length);
    measure_attention_layers(decoder, rules.context_length, layers);
    rules.mixes_rows = std::ranges::any_of(decoder.program.nodes, [](const ir::Node& node) {
      return compose::composite_of<compose::DynamicQuantize>(node) != nullptr;
    });

    const auto elements = [](const AttentionLayer& layer) {
      return layer.key_heads * kv_cache::head_elements(layer.depth);
    };
    Index page = 0, offset = 0;
    for (const AttentionLayer& layer : layers) page += elements(layer);
    rules.page_bytes = page * size_of(options.cache_type);
    StepWriter writer(decoder, folder.long_table_offset.value_or(0), rules);
    writer.replace_inputs();
    for (const AttentionLayer& layer : layers) {
      writer.replace_attention(layer, {.heads = layer.heads,
                                       .key_heads = layer.key_heads,
                                       .depth = layer.depth,
                                       .scale = layer.scale,
                                       .cap = layer.cap,
                                       .window = std::min(layer.window, rules.context_length),
                                       .storage = options.cache_type,
                                       .page = page,
                                       .offset = offset});
      offset += elements(layer);
    }
    return {with_wanted_rows_only(std::move(writer).finish()), rules};
  } catch (const Error& error) {
    fail(error.code(), "cannot load {} as a language model: {}", platform::to_text(folder.decoder),
         error.what());
  }
}

ir::Program with_token_choice(ir::Program step) {
  const ValueId logits = step.outputs[0];
  ir::Builder builder(step, std::make_shared<ir::Origin>(ir::Origin{"sampling", "step"}));
  const auto input = [&](int index, Indices sizes) {
    return builder.leaf(ir::Input{index}, {DType::i32, std::move(sizes)});
  };
  const ValueId rules = input(StepProgram::token_rules, {ir::unknown, sizeof(TokenRule) / 4});
  const ValueId seen = input(StepProgram::seen, {ir::unknown, ir::unknown});
  const ValueId kept = input(StepProgram::kept, {ir::unknown});
  const std::array outputs{builder.add(ir::ChooseToken{}, {logits, rules, seen}),
                           builder.add(ir::Gather{}, {logits, kept})};
  return std::move(step).extract(outputs);
}

}  // namespace headrace::generation
