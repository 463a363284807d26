// Gives a 16-bit mirror (kernels/problems.hpp) to each value that one launch could write it for,
// and another would rather read it from.

#include <algorithm>
#include <map>

#include "base/floats.hpp"
#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

using kernels::Mirrors;
using kernels::Role;
using kernels::Slot;

// A mirror's operands are read in runs of 16 bytes, and lie half as far into their blocks.
constexpr std::size_t mirrored_alignment = 32;

struct BlockUse {
  int writers = 0;
  bool can_mirror = true;
  DType mirror_type = DType::f32;  ///< Until a reader has asked for one.
  bool is_read = false;            ///< In f32.
};

const kernels::gpu::MirrorOffer& offer_of(const Launch& launch) {
  static constinit const kernels::gpu::MirrorOffer none;
  return launch.kernel.runs_on_host() ? none : launch.kernel.gpu().emitted->mirrors;
}

void count_writers(const Launch& launch, std::vector<BlockUse>& uses) {
  for (int position = 0; position < std::ssize(launch.operands); ++position) {
    const Place& place = launch.operands[position];
    if (place.kind == Place::Kind::none || place.role == Role::read) continue;
    BlockUse& use = uses[place.index];
    ++use.writers;
    use.can_mirror = use.can_mirror && offer_of(launch).output == position && place.offset == 0;
  }
}

// Gives the type that the launch is to read its inputs in.
DType claim_mirrors(const Launch& launch, std::vector<BlockUse>& uses) {
  const kernels::gpu::MirrorOffer& offer = offer_of(launch);
  const auto is_input = [&](int position) { return position < offer.inputs; };
  const std::span inputs = std::span(launch.operands).first(offer.inputs);
  const bool takes = !inputs.empty() && std::ranges::all_of(inputs, [&](const Place& place) {
    if (place.kind == Place::Kind::none) return false;
    const BlockUse& use = uses[place.index];
    return use.writers == 1 && use.can_mirror && place.offset % mirrored_alignment == 0 &&
           (!is_half(use.mirror_type) || use.mirror_type == offer.type);
  });
  for (int position = 0; position < std::ssize(launch.operands); ++position) {
    const Place& place = launch.operands[position];
    if (place.kind == Place::Kind::none || place.role != Role::read) continue;
    if (takes && is_input(position)) {
      uses[place.index].mirror_type = offer.type;
    } else {
      uses[place.index].is_read = true;
    }
  }
  return takes ? offer.type : DType::f32;
}

kernels::Problem with_mirrors(kernels::Problem problem, const Mirrors& mirrors) {
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.mirrors; }) each.mirrors = mirrors;
      },
      problem);
  return problem;
}

}  // namespace

void Lowering::add_mirrors() {
  const auto asks = [](const Launch& launch) { return offer_of(launch).inputs > 0; };
  if (std::ranges::none_of(plan_.launches, asks)) return;
  std::vector<BlockUse> uses(blocks_.size());
  for (std::size_t block = 0; block < uses.size(); ++block)
    uses[block].is_read = blocks_[block].kind != Place::Kind::arena;
  for (const Launch& launch : plan_.launches) count_writers(launch, uses);
  std::vector<DType> input_types;
  input_types.reserve(plan_.launches.size());
  for (const Launch& launch : plan_.launches) input_types.push_back(claim_mirrors(launch, uses));

  std::map<std::size_t, std::size_t> mirror_blocks;
  for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
    Launch& launch = plan_.launches[index];
    const kernels::gpu::MirrorOffer offer = offer_of(launch);
    Mirrors mirrors{.inputs = input_types[index]};
    if (offer.output) {
      const BlockUse& use = uses[launch.operands[*offer.output].index];
      mirrors.result = use.mirror_type;
      mirrors.result_is_read = use.is_read || !is_half(use.mirror_type);
    }
    if (!is_half(mirrors.inputs) && !is_half(mirrors.result)) continue;

    if (launch.kernel.workspace_bytes() != 0) launch.operands.pop_back();
    launch.operands.resize(Mirrors::operands);
    const auto bind = [&](Slot slot) {
      const Place& original = launch.operands[slot];
      launch.operands[Mirrors::of(slot)] = {Place::Kind::arena, slot.role,
                                            mirror_blocks.at(original.index), original.offset / 2};
    };
    if (is_half(mirrors.result)) {
      const std::size_t block = launch.operands[*offer.output].index;
      const std::size_t bytes = blocks_[block].bytes / 2;
      mirror_blocks[block] = allocate_bytes(bytes).block;
      bind(*offer.output);
      launch.work.bytes =
          mirrors.result_is_read ? launch.work.bytes + bytes : launch.work.bytes - bytes;
    }
    if (is_half(mirrors.inputs)) {
      for (int position = 0; position < offer.inputs; ++position) bind(kernels::reads(position));
      launch.work.bytes -= std::min<std::uint64_t>(offer.input_bytes, launch.work.bytes) / 2;
    }
    launch.kernel = target_.make_kernel(with_mirrors(launch.kernel.gpu().problem, mirrors));
    launch.fused.mirror = mirrors.result;
    add_workspace(launch);
  }
}

}  // namespace headrace::compiler
