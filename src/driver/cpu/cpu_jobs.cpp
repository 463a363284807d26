#include "driver/cpu/cpu_jobs.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/division.hpp"

namespace headrace::driver {
namespace {

// 25 to 100 microseconds of one core's memory traffic.
constexpr std::size_t transfer_tile = 256 << 10;
// Bounds the tiles that a failed or cancelled job still has to skip.
constexpr std::uint64_t max_phase_tiles = 1 << 16;

class LoopJob final : public TileJob {
 public:
  LoopJob(std::uint64_t count, std::function<void(std::uint64_t)> body)
      : count_(count), body_(std::move(body)) {}

  std::size_t next_phase() override {
    begin_ = end_;
    end_ += std::min(count_ - end_, max_phase_tiles);
    return end_ - begin_;
  }
  void run_tile(std::size_t tile) override { body_(begin_ + tile); }

 private:
  const std::uint64_t count_;
  const std::function<void(std::uint64_t)> body_;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
};

template <class Word>
bool store_if_word(std::span<std::byte> to, const void* from) {
  if (to.size() != sizeof(Word) ||
      reinterpret_cast<std::uintptr_t>(to.data()) % sizeof(Word) != 0) {
    return false;
  }
  Word word;
  std::memcpy(&word, from, sizeof(Word));
  std::atomic_ref(*reinterpret_cast<Word*>(to.data())).store(word);
  return true;
}

std::uint64_t tile_count(std::size_t bytes) {
  return divide_up(static_cast<std::int64_t>(bytes), transfer_tile);
}

std::span<std::byte> tile_of(std::span<std::byte> bytes, std::uint64_t tile) {
  const std::span<std::byte> rest = bytes.subspan(tile * transfer_tile);
  return rest.first(std::min(rest.size(), transfer_tile));
}

}  // namespace

void copy_bytes(std::span<std::byte> to, const std::byte* from) {
  if (to.empty() || store_if_word<std::uint32_t>(to, from)) return;
  if (!store_if_word<std::uint64_t>(to, from)) std::memcpy(to.data(), from, to.size());
}

void fill_bytes(std::span<std::byte> to, std::uint64_t pattern, std::size_t width) {
  for (; width < sizeof(pattern); width *= 2) pattern |= pattern << (8 * width);
  if (to.size() > sizeof(pattern) && pattern == (pattern & 0xFF) * 0x0101010101010101) {
    std::memset(to.data(), static_cast<int>(pattern & 0xFF), to.size());
    return;
  }
  // The filled start is copied over the rest, in pieces that stay in the first-level cache.
  constexpr std::size_t max_piece = 4096;
  std::size_t filled = std::min(to.size(), sizeof(pattern));
  copy_bytes(to.first(filled), reinterpret_cast<const std::byte*>(&pattern));
  while (filled < to.size()) {
    const std::size_t piece = std::min({filled, max_piece, to.size() - filled});
    std::memcpy(to.data() + filled, to.data(), piece);
    filled += piece;
  }
}

std::shared_ptr<TileJob> make_copy_job(std::span<std::byte> to, const std::byte* from) {
  return make_loop_job(tile_count(to.size()), [to, from](std::uint64_t tile) {
    copy_bytes(tile_of(to, tile), from + tile * transfer_tile);
  });
}

std::shared_ptr<TileJob> make_fill_job(std::span<std::byte> to, std::uint64_t pattern,
                                       std::size_t width) {
  return make_loop_job(tile_count(to.size()), [to, pattern, width](std::uint64_t tile) {
    fill_bytes(tile_of(to, tile), pattern, width);
  });
}

std::shared_ptr<TileJob> make_loop_job(std::uint64_t count,
                                       std::function<void(std::uint64_t)> body) {
  return std::make_shared<LoopJob>(count, std::move(body));
}

}  // namespace headrace::driver
