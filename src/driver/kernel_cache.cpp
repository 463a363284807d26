// An entry is a checksum of the rest, the whole key, and the code. The file's name is only a hash.

#include "driver/kernel_cache.hpp"

#include <algorithm>
#include <atomic>
#include <system_error>

#include "base/atomic_file.hpp"
#include "base/cache_folder.hpp"
#include "base/log.hpp"
#include "headrace/error.hpp"
#include "platform/file.hpp"
#include "platform/paths.hpp"
#include "platform/process.hpp"

namespace headrace::driver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view extension = ".kernel";
constexpr std::size_t digest_size = 16;

/// FNV-1a, in hexadecimal.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

fs::path variable(const char* name) {
  return platform::to_path(platform::environment_variable(name).value_or(""));
}

// Unlike a stream, which on Windows would keep another process from replacing the file meanwhile.
std::optional<std::string> read_start(const fs::path& path, std::uintmax_t most_bytes) try {
  const platform::File file = platform::File::open_to_read(path);
  std::string bytes(std::min<std::uintmax_t>(file.status().size, most_bytes), '\0');
  bytes.resize(file.read(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
} catch (const std::system_error&) {
  return std::nullopt;
}

}  // namespace

KernelCache KernelCache::from_environment() {
  if (const fs::path chosen = variable("HEADRACE_KERNEL_CACHE"); !chosen.empty()) {
    return KernelCache(chosen == "off" ? fs::path() : chosen);
  }
  const fs::path root = cache_folder();
  return KernelCache(root.empty() ? root : root / "kernels");
}

std::string KernelCache::key(std::string_view compiler, std::string_view name,
                             std::string_view source, const std::vector<std::string>& options) {
  std::vector<std::string_view> parts = {compiler, name, source};
  parts.insert(parts.end(), options.begin(), options.end());
  std::string key = fmt::format("{} parts\n", parts.size());
  for (const std::string_view part : parts) key += fmt::format("{}\n{}\n", part.size(), part);
  // The word alone, since a directive and an option can each be spelled in several ways.
  return key.find("include") == std::string::npos ? key : std::string();
}

fs::path KernelCache::path_of(const std::string& key) const {
  return folder_ / (digest(key) += extension);
}

std::optional<std::string> KernelCache::load(const std::string& key) const {
  if (!keeps(key)) return std::nullopt;
  const fs::path path = path_of(key);
  const std::optional<std::string> contents = read_start(path, limit_);
  if (!contents) return std::nullopt;
  const std::string& entry = *contents;
  const std::string_view body = std::string_view(entry).substr(std::min(digest_size, entry.size()));
  if (!body.starts_with(key) || !entry.starts_with(digest(body))) {
    log_message(LogLevel::info, "the cached kernel {} is damaged, and is compiled again",
                platform::to_text(path));
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(body.substr(key.size()));
}

void KernelCache::store(const std::string& key, std::string_view code) const try {
  if (!keeps(key)) return;
  std::error_code error;
  // It holds code that this user's programs will run.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  if (error) fail_on_file("make", folder_, error);
  const std::string body = key + std::string(code), sum = digest(body);
  write_atomically(path_of(key), {std::as_bytes(std::span(sum)), std::as_bytes(std::span(body))});
  evict();
} catch (const Error& error) {
  static std::atomic<bool> warned = false;
  log_message(warned.exchange(true) ? LogLevel::debug : LogLevel::warning,
              "compiled kernels are not kept: {}; set HEADRACE_KERNEL_CACHE to another folder, or "
              "to \"off\"",
              error.what());
}

// The folder may hold other files. What a killed writer left aside is counted, and goes in its
// turn.
void KernelCache::evict() const {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; !error && file != end;
       file.increment(error)) {
    if (platform::to_text(file->path().filename()).find(extension) != digest_size) continue;
    std::error_code gone;
    const std::uintmax_t size = file->file_size(gone);
    if (gone) continue;
    entries.push_back({file->last_write_time(gone), size, file->path()});
    total += size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= limit_) break;
    fs::remove(entry.path, error);
    total -= entry.size;
  }
}

}  // namespace headrace::driver
