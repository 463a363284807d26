// Elements become unsigned keys of the same order, so that one sort serves every type.

#include <bit>
#include <cmath>

#include "base/dispatch.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

struct Entry {
  std::uint64_t key;
  Index index;

  auto operator<=>(const Entry&) const = default;
};

template <class T>
std::uint64_t key_of(T x) {
  constexpr std::uint64_t top = std::uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(x) ^ top;
  } else {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, T, float>;
    const double number = static_cast<Wide>(x) + 0.0;  // Which makes -0 into 0.
    const auto bits = std::bit_cast<std::uint64_t>(number);
    return std::isnan(number) ? UINT64_MAX : number < 0 ? ~bits : bits | top;
  }
}

}  // namespace

KernelPointer make_kernel(const SortProblem& problem, std::size_t workers) {
  constexpr Index tile_elements = 4096;
  const Index tiles = count_tiles(problem.rows, problem.length, tile_elements, workers);
  return make_loop("sort", problem.rows, tiles, [problem](Range rows, void* const* operands) {
    const auto [dtype, row_count, length, count, descending] = problem;
    std::vector<Entry> entries(length);
    const std::uint64_t flip = descending ? UINT64_MAX : 0;
    for (Index row = rows.first; row < rows.end(); ++row) {
      dispatch(dtype, [&]<class T>(std::type_identity<T>) {
        const T* const input = static_cast<const T*>(operands[0]) + row * problem.length;
        for (Index i = 0; i < problem.length; ++i) entries[i] = {key_of(input[i]) ^ flip, i};
      });
      const auto end = entries.begin() + count;
      std::nth_element(entries.begin(), end, entries.end());
      std::sort(entries.begin(), end);
      std::transform(entries.begin(), end, static_cast<Index*>(operands[1]) + row * count,
                     [](const Entry& entry) { return entry.index; });
    }
  });
}

}  // namespace headrace::kernels::cpu
