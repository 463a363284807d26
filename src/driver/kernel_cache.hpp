#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/export.hpp"

namespace headrace::driver {

/// Compiled kernels on disk, shared by threads and processes. Trouble with the folder is logged and
/// never thrown, since the kernel can always be compiled.
class HEADRACE_INTERNAL KernelCache {
 public:
  static constexpr std::uintmax_t default_limit = 256 << 20;

  /// An empty `folder` keeps nothing. Past `limit` bytes, the entries unused for longest go.
  explicit KernelCache(std::filesystem::path folder, std::uintmax_t limit = default_limit)
      : folder_(std::move(folder)), limit_(limit) {}
  static KernelCache from_environment();

  /// `compiler` names the compiler, its version and its target. The key is empty, and so is never
  /// kept, for source that may read other files, whose changes would go unseen.
  static std::string key(std::string_view compiler, std::string_view name, std::string_view source,
                         const std::vector<std::string>& options);

  bool keeps(const std::string& key) const { return !folder_.empty() && !key.empty(); }
  /// Absent if the entry is missing or damaged.
  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, std::string_view code) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void evict() const;

  std::filesystem::path folder_;
  std::uintmax_t limit_;
};

}  // namespace headrace::driver
