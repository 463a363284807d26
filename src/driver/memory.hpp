#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "headrace/device.hpp"
#include "headrace/export.hpp"

namespace headrace::driver {

class Device;

enum class MemoryKind {
  device,  ///< The device's own; on the CPU, ordinary host memory.
  pinned,  ///< Host memory that the device can address too.
};

/// One allocation of a driver's, or foreign memory.
struct Memory : std::enable_shared_from_this<Memory> {
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (release) release();
  }

  std::shared_ptr<Device> device;
  NativeHandle handle = nullptr;
  bool opaque = false;  ///< Whether `handle` is something other than an address, like a `cl_mem`.
  std::byte* host = nullptr;  ///< Null if the host cannot address it.
  std::size_t size = 0;
  std::function<void()> release;
};

/// Bytes of a `Memory`, which somebody else keeps alive.
struct Region {
  const Memory* memory = nullptr;
  std::size_t offset = 0;
  std::size_t size = 0;

  std::byte* host() const { return memory->host != nullptr ? memory->host + offset : nullptr; }
  Region part(std::size_t start, std::size_t bytes) const {
    return {memory, offset + start, bytes};
  }
};

/// Copies between any two memories, outside all queues, and waits for it.
HEADRACE_INTERNAL void copy_blocking(const Region& to, const Region& from);

/// Reads or writes an aligned region of 4 or 8 bytes as one word, outside all queues.
std::uint64_t load_word(const Region& word);
void store_word(const Region& word, std::uint64_t value);

}  // namespace headrace::driver
