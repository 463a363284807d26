#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "platform/paths.hpp"
#include "platform/process.hpp"
#include "platform/replacement.hpp"

namespace headrace::platform {

std::filesystem::path Replacement::next_temporary_name() const {
  static std::atomic<unsigned> counter = 0;
  // Cut between two characters, to leave room for the ending.
  std::string name = to_text(target_.filename());
  std::size_t kept = std::min<std::size_t>(name.size(), 200);
  while (kept > 0 && (name[kept] & 0xC0) == 0x80) --kept;
  name.resize(kept);
  return target_.parent_path() /
         to_path(fmt::format("{}.{}-{}.tmp", name, process_id(), counter++));
}

}  // namespace headrace::platform
