#include "driver/memory.hpp"

#include <atomic>
#include <bit>
#include <cstring>
#include <vector>

#include "driver/device.hpp"

namespace headrace::driver {

static_assert(std::endian::native == std::endian::little, "narrow words are read in place");

void copy_blocking(const Region& to, const Region& from) {
  if (from.size == 0) return;
  if (from.host() != nullptr) {
    if (to.host() != nullptr) {
      std::memcpy(to.host(), from.host(), from.size);
    } else {
      to.memory->device->write(to, from.host());
    }
  } else if (to.host() != nullptr) {
    from.memory->device->read(from, to.host());
  } else {
    std::vector<std::byte> bounce(from.size);
    from.memory->device->read(from, bounce.data());
    to.memory->device->write(to, bounce.data());
  }
}

std::uint64_t load_word(const Region& word) {
  std::byte* const host = word.host();
  if (host == nullptr) {
    std::uint64_t value = 0;
    word.memory->device->read(word, &value);
    return value;
  }
  if (word.size == 4) return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(host));
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host));
}

void store_word(const Region& word, std::uint64_t value) {
  std::byte* const host = word.host();
  if (host == nullptr) {
    word.memory->device->write(word, &value);
  } else if (word.size == 4) {
    std::atomic_ref(*reinterpret_cast<std::uint32_t*>(host)).store(value);
  } else {
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host)).store(value);
  }
}

}  // namespace headrace::driver
