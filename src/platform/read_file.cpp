#include "platform/file.hpp"

namespace headrace::platform {

std::size_t File::read(std::uint64_t offset, std::span<std::byte> into) const {
  std::size_t done = 0;
  while (done < into.size()) {
    const std::size_t count = read_some(offset + done, into.subspan(done));
    if (count == 0) break;
    done += count;
  }
  return done;
}

}  // namespace headrace::platform
