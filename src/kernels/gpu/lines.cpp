#include "kernels/gpu/lines.hpp"

#include <algorithm>

namespace headrace::kernels::gpu {
namespace {

// Threads that read neighbouring elements in one access.
constexpr Index coalesced = 32;
// Fewer elements than this for a thread, and the exchanges cost more than the reading.
constexpr Index least_per_lane = 4;
// With this many groups for each compute unit the device is full, and more lanes gain nothing.
constexpr Index groups_to_fill = 8;

}  // namespace

Lines::Lines(const EmitTarget& target, Index outer, Index length, Index inner)
    : count(outer * inner), length(length), inner(inner) {
  const Index filling = divide_up(groups_to_fill * group_size * target.compute_units, count);
  // Neighbouring threads take neighbouring lines, unless a line's own elements are neighbours.
  const Index wanted = inner == 1 ? std::max(filling, coalesced) : filling;
  const Index most = group_size / std::min(power_of_two(inner), coalesced);
  lanes = std::min(most, power_of_two(std::min(wanted, length / least_per_lane)));
  groups = divide_up(count, group_size / lanes);
}

void Lines::add_to(KernelCall& call) const {
  call.index("lines", count)
      .index("length", length)
      .index("inner", inner)
      .integer("lanes", static_cast<int>(lanes))
      .integer("spread", inner == 1 ? 1 : static_cast<int>(group_size / lanes))
      .declare(R"(
#define FIND_LINE(group)                                                                     \
  const int lane = THREAD / spread % lanes;                                                  \
  const idx own_line = (group) * (GROUP_SIZE / lanes) + THREAD / (spread * lanes) + THREAD % spread; \
  const bool live = own_line < lines;                                                           \
  const idx line = live ? own_line : lines - 1;                                                 \
  const idx first = line / inner * length * inner + line % inner
#define ACROSS_LANES(mask) for (int mask = spread; mask < spread * lanes; mask *= 2)
)");
}

void declare_exchange(KernelCall& call, std::string_view name, std::string_view type) {
  call.declare(fmt::format(R"(
#define {0}(value, mask, slots) {0}_as(THREAD, value, mask, slots)
FUNCTION {1} {0}_as(int own, {1} value, int mask, IN_SHARED {1}* slots) {{
#if WARP > 1
  if (mask < WARP) return SHUFFLE(value, mask);
#endif
  slots[own] = value;
  BARRIER();
  value = slots[own ^ mask];
  BARRIER();
  return value;
}}
)",
                           name, type));
}

void declare_padding(KernelCall& call) { call.define("PADDED(slot)", "((slot) + ((slot) >> 5))"); }

}  // namespace headrace::kernels::gpu
