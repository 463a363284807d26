#include "kernels/cpu/tiling.hpp"

#include <array>
#include <bit>
#include <new>
#include <utility>

#include "base/locks.hpp"
#include "platform/processor.hpp"

namespace headrace::kernels::cpu {
namespace {

// The last worker to finish is late by half a tile on average, so eight each loses about 6%.
constexpr Index tiles_per_worker = 8;
// Under about 5 microseconds, handing a tile to another core costs as much as running it.
constexpr Index smallest_tile_fraction = 16;
// Work on this few bytes stays in one tile. They fit one core's cache, and moving half of them to
// another core would take as long as the work.
constexpr Index most_unshared_bytes = tile_bytes / 4;

class LoopKernel final : public TiledKernel {
 public:
  LoopKernel(std::string_view name, Index items, Index tiles, RangeFunction function, bool in_place)
      : name_(name),
        items_(items),
        tiles_(tiles),
        function_(std::move(function)),
        in_place_(in_place) {}

  std::string_view name() const override { return name_; }
  bool works_in_place() const override { return in_place_; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    if (items_ > 0) function_(even_part(items_, tiles_, static_cast<Index>(tile)), operands);
  }

 private:
  std::string_view name_;
  Index items_, tiles_;
  RangeFunction function_;
  bool in_place_;
};

class DeepKernel final : public TiledKernel {
 public:
  DeepKernel(std::string_view name, Index items, Index tiles, Index depth, Index phase_depth,
             DeepFunction function)
      : name_(name),
        items_(items),
        tiles_(tiles),
        depth_(depth),
        phase_depth_(std::max<Index>(1, phase_depth)),
        function_(std::move(function)) {}

  std::string_view name() const override { return name_; }
  std::size_t phase_count() const override {
    return std::max<Index>(1, divide_up(depth_, phase_depth_));
  }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    function_(even_part(items_, tiles_, static_cast<Index>(tile)),
              fixed_part(depth_, phase_depth_, static_cast<Index>(phase)), operands);
  }

 private:
  std::string_view name_;
  Index items_, tiles_, depth_, phase_depth_;
  DeepFunction function_;
};

class ResumableKernel final : public TiledKernel {
 public:
  ResumableKernel(std::string_view name, Index items, ResumableFunction function)
      : name_(name), items_(items), function_(std::move(function)) {}

  std::string_view name() const override { return name_; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return items_; }
  bool is_resumable(std::size_t /*phase*/) const override { return true; }

  Resumable start_tile(std::size_t /*phase*/, std::size_t tile,
                       void* const* operands) const override {
    return function_(static_cast<Index>(tile), operands);
  }

 private:
  std::string_view name_;
  Index items_;
  ResumableFunction function_;
};

struct AlignedDelete {
  void operator()(void* memory) const {
    ::operator delete(memory, std::align_val_t{cache_line_bytes});
  }
};

struct ScratchBuffer {
  std::unique_ptr<void, AlignedDelete> memory;
  std::size_t bytes = 0;
};

Caches query_caches() {
  const platform::CacheSizes known = platform::cache_sizes();
  // Few cores of the last decade have less, and some systems do not say.
  Caches sizes{.level1 = static_cast<Index>(known.level1.value_or(32 << 10)),
               .level2 = static_cast<Index>(known.level2.value_or(512 << 10))};
  // A larger second level is shared by a cluster of cores.
  sizes.level2 = std::clamp(sizes.level2, Index{128} * 1024, Index{2048} * 1024);
  return sizes;
}

}  // namespace

Index offset_of(Index flat, std::span<const Index> shape, std::span<const Index> strides) {
  Index offset = 0;
  for (std::size_t axis = shape.size(); flat > 0 && axis-- > 0;) {
    offset += flat % shape[axis] * strides[axis];
    flat /= shape[axis];
  }
  return offset;
}

Index tile_work(Index total, Index limit, std::size_t workers) {
  if (workers <= 1) return limit;
  const Index share = total / (static_cast<Index>(workers) * tiles_per_worker);
  return std::clamp(share, divide_up(limit, smallest_tile_fraction), limit);
}

Index count_tiles(Index items, Index item_work, Index limit, std::size_t workers) {
  constexpr Index most = Index{1} << 61;
  const Index total = item_work >> 20 != 0 && items > most / item_work ? most : items * item_work;
  if (limit == tile_bytes && total <= most_unshared_bytes) return 1;
  Index tiles = divide_up(total, tile_work(total, limit, workers));
  const auto team = static_cast<Index>(workers);
  if (team > 1 && tiles > team) tiles = round_up(tiles, team);
  return std::max<Index>(1, std::min(tiles, items));
}

const Caches& caches() {
  return made_once([] { return query_caches(); });
}

void* scratch_bytes(Scratch slot, std::size_t bytes) {
  thread_local std::array<ScratchBuffer, static_cast<std::size_t>(Scratch::count)> buffers;
  ScratchBuffer& buffer = buffers[static_cast<std::size_t>(slot)];
  if (bytes > buffer.bytes || !buffer.memory) {
    const std::size_t capacity = std::bit_ceil(bytes);
    buffer.memory.reset(::operator new(capacity, std::align_val_t{cache_line_bytes}));
    buffer.bytes = capacity;
  }
  return buffer.memory.get();
}

KernelPointer make_loop(std::string_view name, Index items, Index tiles, RangeFunction function) {
  return std::make_unique<LoopKernel>(name, items, tiles, std::move(function), false);
}

KernelPointer make_loop_in_place(std::string_view name, Index items, Index tiles,
                                 RangeFunction function) {
  return std::make_unique<LoopKernel>(name, items, tiles, std::move(function), true);
}

KernelPointer make_deep_loop(std::string_view name, Index items, Index tiles, Index depth,
                             Index phase_depth, DeepFunction function) {
  return std::make_unique<DeepKernel>(name, items, tiles, depth, phase_depth, std::move(function));
}

KernelPointer make_resumable(std::string_view name, Index items, ResumableFunction function) {
  return std::make_unique<ResumableKernel>(name, items, std::move(function));
}

}  // namespace headrace::kernels::cpu
