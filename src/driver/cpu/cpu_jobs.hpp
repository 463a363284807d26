#pragma once

// The CPU's copies, fills and launches, as tiles for its workers.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/tile_job.hpp"

namespace headrace::driver {

/// Up to this size a copy or fill takes less time than handing it to a worker does.
inline constexpr std::size_t inline_transfer_limit = 16 << 10;

/// A single aligned word is written atomically, since another stream may be waiting on its value.
void copy_bytes(std::span<std::byte> to, const std::byte* from);
void fill_bytes(std::span<std::byte> to, std::uint64_t pattern, std::size_t width);

std::shared_ptr<TileJob> make_copy_job(std::span<std::byte> to, const std::byte* from);
std::shared_ptr<TileJob> make_fill_job(std::span<std::byte> to, std::uint64_t pattern,
                                       std::size_t width);

/// Calls `body` with each index below `count`, one to a tile.
std::shared_ptr<TileJob> make_loop_job(std::uint64_t count,
                                       std::function<void(std::uint64_t)> body);

}  // namespace headrace::driver
