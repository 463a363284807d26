#include "generation/loading/position_tables.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "generation/loading/probe.hpp"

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

std::vector<PositionUse> find_position_uses(const DecoderProgram& decoder, const ir::Program& step,
                                            ValueId logits) {
  using enum DecoderProgram::Role;
  const ValueId own_nodes = decoder.program.size();
  std::vector<bool> follows_length(step.size());
  for (ValueId id = 0; id < own_nodes; ++id) {
    const auto passes_on = [&](ValueId each) { return each != absent && follows_length[each]; };
    follows_length[id] = decoder.is(id, past) || decoder.is(id, mask) ||
                         (!decoder.is_activation[id] &&
                          std::ranges::any_of(decoder.program[id].operands, passes_on));
  }
  std::vector<PositionUse> uses;
  std::vector<bool> seen(step.size());
  for (std::vector<ValueId> waiting{logits}; !waiting.empty();) {
    const ValueId id = waiting.back();
    waiting.pop_back();
    for (std::size_t index = 0; index < step[id].operands.size(); ++index) {
      const ValueId operand = step[id].operands[index];
      if (operand == absent || seen[operand]) continue;
      if (!follows_length[operand]) {
        seen[operand] = true;
        waiting.push_back(operand);
        continue;
      }
      uses.push_back({id, index, operand});
      if (id >= own_nodes || !step[id].is<ir::Elementwise>() || decoder.is(operand, past))
        refuse_use(step, uses.back());
    }
  }
  return uses;
}

}  // namespace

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
  const Index middle = context_length / 2, last = context_length - 1;
  const std::vector<Probe::Answer> at_middle = ask(middle, 1), at_last = ask(last, 1);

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
    sizes.insert(sizes.begin(), user_sizes.size() - sizes.size(), 1);
    if (user_sizes.empty() || user_sizes[0] != 1 || !has_row(middle, *at_middle[place].data) ||
        !has_row(last, *at_last[place].data))
      refuse_use(step, use);
    sizes[0] = context_length;
    ir::Builder builder(step, step[use.value].origin);
    const ValueId rows = builder.constant({table.type.dtype, std::move(sizes)}, table.data);
    step[use.user].operands[use.operand] = builder.add(ir::Gather{}, {rows, positions});
  }
}

}  // namespace headrace::generation
