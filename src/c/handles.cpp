// A handle is a number that is never used again. Unlike an address it can be checked, so a binding
// whose finaliser runs twice, or during a call, gets an error and not a crash.

#include "c/handles.hpp"

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "c/arguments.hpp"

namespace headrace::c {
namespace {

struct Entry {
  std::string_view kind;
  std::shared_ptr<const void> object;
  std::size_t references = 1;
};

/// Handles that follow each other lie in different shards, so that threads seldom meet.
struct alignas(64) Shard {
  detail::Mutex mutex;  // Guards `entries`. No object is destroyed under it.
  std::unordered_map<const void*, Entry> entries;
};
using Shards = std::array<Shard, 16>;

// Some runtimes take a pointer that is small or odd for a fault, or for a tagged value.
constexpr std::uintptr_t handle_step = 16;
constinit std::atomic<std::uintptr_t> next_handle = std::uintptr_t{1} << 20;

// Never destroyed, since callbacks and finalisers may run while the process exits.
Shards& shards = *new Shards;

// Made while there is memory. Its first reference is never given up.
hr_status* const no_memory = make_handle<hr_status>(
    share(Failure{ErrorCode::out_of_memory, "the host has no memory left, even for this message"}));

Shard& shard_of(const void* handle) {
  return shards[reinterpret_cast<std::uintptr_t>(handle) / handle_step % shards.size()];
}

/// With no object if the handle is not live.
Entry entry_of(const void* handle) noexcept {
  Shard& shard = shard_of(handle);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.entries.find(handle);
  return found == shard.entries.end() ? Entry() : found->second;
}

}  // namespace

void* add_handle(const char* kind, std::shared_ptr<const void> object) {
  void* const handle = reinterpret_cast<void*>(next_handle.fetch_add(handle_step));
  Shard& shard = shard_of(handle);
  const std::lock_guard lock(shard.mutex);
  Entry& entry = shard.entries[handle];
  entry.kind = kind;
  entry.object = std::move(object);
  return handle;
}

std::shared_ptr<const void> find_handle(const char* kind, const void* handle) {
  Entry entry = entry_of(handle);
  if (entry.kind == kind) return std::move(entry.object);
  if (entry.object) refuse("expected an {}, got an {}", kind, entry.kind);
  refuse("expected an {}, got {}", kind,
         handle == nullptr ? "null" : "a handle that was released, or something that is no handle");
}

std::shared_ptr<const void> try_find_handle(const char* kind, const void* handle) noexcept {
  Entry entry = entry_of(handle);
  return entry.kind == kind ? std::move(entry.object) : nullptr;
}

hr_status* status_for_no_memory() noexcept {
  hr_retain(no_memory);
  return no_memory;
}

}  // namespace headrace::c

using namespace headrace::c;

hr_code hr_release(void* handle) {
  if (handle == nullptr) return HR_OK;
  std::shared_ptr<const void> last;
  Shard& shard = shard_of(handle);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.entries.find(handle);
  if (found == shard.entries.end()) return HR_INVALID_ARGUMENT;
  if (--found->second.references == 0) {
    last = std::move(found->second.object);
    shard.entries.erase(found);
  }
  return HR_OK;
}

hr_code hr_retain(void* handle) {
  Shard& shard = shard_of(handle);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.entries.find(handle);
  if (found == shard.entries.end()) return HR_INVALID_ARGUMENT;
  ++found->second.references;
  return HR_OK;
}

size_t hr_live_handles() {
  std::size_t count = 0;
  for (Shard& shard : shards) {
    const std::lock_guard lock(shard.mutex);
    count += shard.entries.size();
  }
  return count;
}
