#include "generation/loading/position_tables.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "generation/loading/probe.hpp"
#include "graph/composites/attention.hpp"

namespace headrace::generation {
namespace {

/// An activation's operand that depends on the length of the past, and on no token.
struct PositionUse {
  ValueId user = absent;
  std::size_t operand = 0;
  ValueId value = absent;
};

[[noreturn]] void refuse_use(const ir::Program& step, const PositionUse& use) {
  fail(ErrorCode::unsupported,
       "{} depends on the KV cache or the mask other than through a position",
       step[use.user].origin->describe());
}

/// What a node of the step depends on, other than through attention.
struct Dependence {
  bool holds_past = false;    ///< It is a past input, or an activation that has as many keys.
  bool on_length = false;     ///< It is a past input, or no activation but follows from one's size.
  bool on_positions = false;  ///< It is no activation, and follows from the values of position ids.
};

std::vector<Dependence> find_dependences(const DecoderProgram& decoder, const ir::Program& step) {
  using enum DecoderProgram::Role;
  std::vector<Dependence> all(step.size());
  for (ValueId id = 0; id < decoder.program.size(); ++id) {
    const auto any = [&](const ir::Program& program, bool Dependence::* kind) {
      return std::ranges::any_of(program[id].operands,
                                 [&](ValueId each) { return each != absent && all[each].*kind; });
    };
    if (decoder.is_activation[id]) {
      all[id] = {decoder.is(id, past) || any(step, &Dependence::holds_past), decoder.is(id, past)};
      continue;
    }
    all[id].on_length = decoder.is(id, mask) || any(step, &Dependence::holds_past) ||
                        any(step, &Dependence::on_length);
    all[id].on_positions =
        decoder.is(id, positions) ||
        (!step[id].is<ir::ShapeOf>() && any(decoder.program, &Dependence::on_positions));
  }
  return all;
}

bool is_rotation(const ir::Node& node) {
  return compose::composite_of<compose::RotaryEmbedding>(node) != nullptr;
}

std::vector<PositionUse> find_position_uses(const DecoderProgram& decoder, const ir::Program& step,
                                            ValueId logits) {
  const std::vector<Dependence> dependences = find_dependences(decoder, step);
  std::vector<PositionUse> uses;
  std::vector<bool> seen(step.size());
  for (std::vector<ValueId> waiting{logits}; !waiting.empty();) {
    const ValueId id = waiting.back();
    waiting.pop_back();
    if (dependences[id].on_positions && step[id].is<ir::Reduce>()) {
      fail(ErrorCode::unsupported, "{} combines the positions of all tokens of a run",
           step[id].origin->describe());
    }
    for (std::size_t index = 0; index < step[id].operands.size(); ++index) {
      const ValueId operand = step[id].operands[index];
      if (operand == absent || seen[operand]) continue;
      if (!dependences[operand].on_length) {
        seen[operand] = true;
        waiting.push_back(operand);
        continue;
      }
      uses.push_back({id, index, operand});
      const bool takes_rows = step[id].is<ir::Elementwise>() || is_rotation(step[id]);
      if (id >= decoder.program.size() || !takes_rows || decoder.is_activation[operand])
        refuse_use(step, uses.back());
    }
  }
  return uses;
}

}  // namespace

void check_position_tables(const DecoderProgram& decoder, Index context_length) {
  Probe probe(decoder, context_length - 1);
  for (ValueId id = 0; id < decoder.program.size(); ++id) {
    const ir::Node& node = decoder.program[id];
    if (node.is<ir::Gather>() && !decoder.is_activation[id] && is_floating(node.type.dtype) &&
        decoder.program[node.operands[0]].is<ir::Constant>())
      probe.ask(id);
  }
  try {
    std::move(probe).run();
  } catch (const Error& error) {
    fail(error.code(), "it has no position for a context length of {}: {}", context_length,
         error.what());
  }
}

void tabulate_positions(const DecoderProgram& decoder, Index context_length, ValueId positions,
                        ValueId logits, ir::Program& step) {
  const std::vector<PositionUse> uses = find_position_uses(decoder, step, logits);
  // Layers share their positions, so the values are few, and each is asked for once.
  std::map<ValueId, std::size_t> place_of;
  for (const PositionUse& use : uses) place_of.emplace(use.value, 0);
  const auto ask = [&](Index past, Index length) {
    Probe probe(decoder, past, length);
    for (auto& [value, place] : place_of) place = probe.ask(value);
    for (const PositionUse& use : uses) probe.ask_sizes(use.user);
    return std::move(probe).run();
  };
  const std::vector<Probe::Answer> tables = ask(0, context_length);
  const Index early = std::min<Index>(context_length - 1, 1), last = context_length - 1;
  const std::vector<Probe::Answer> at_early = ask(early, 1), at_last = ask(last, 1);

  for (std::size_t index = 0; index < uses.size(); ++index) {
    const PositionUse& use = uses[index];
    const std::size_t place = place_of[use.value];
    const Probe::Answer& table = tables[place];
    const auto has_row = [&](Index position, const Blob& row) {
      return table.data->size() == row.size() * context_length &&
             std::memcmp(table.data->data() + position * row.size(), row.data(), row.size()) == 0;
    };
    // Broadcasting must put the rows on the user's first axis.
    const std::span<const Index> user_sizes = at_last[place_of.size() + index].sizes();
    Indices sizes = at_last[place].type.sizes;
    if (step[use.user].is<ir::Elementwise>())
      sizes.insert(sizes.begin(), user_sizes.size() - sizes.size(), 1);
    if (sizes.empty() || sizes[0] != 1 || user_sizes[0] != 1 ||
        !has_row(early, *at_early[place].data) || !has_row(last, *at_last[place].data))
      refuse_use(step, use);
    sizes[0] = context_length;
    ir::Builder builder(step, step[use.value].origin);
    const ValueId rows = builder.constant({table.type.dtype, std::move(sizes)}, table.data);
    step[use.user].operands[use.operand] = builder.add(ir::Gather{}, {rows, positions});
  }
}

}  // namespace headrace::generation
