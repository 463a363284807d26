#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace headrace {
namespace {

// Renaming would replace the thing itself. /dev/stdout counts even when it leads to a plain file.
bool is_device_or_pipe(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_other(path, ignored) || path.parent_path() == "/dev" || path.parent_path() == "/dev/fd";
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Where a chain of links ends, even if nothing is there yet. Empty for a device or a pipe.
std::filesystem::path final_target(std::string_view action, const std::filesystem::path& path) {
  // The system has its say first: it refuses a loop, and a stranger's link in a shared folder.
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 && errno != ENOENT) fail_on_file(action, path, errno);
  if (S_ISDIR(status.st_mode)) fail_on_file(action, path, EISDIR);
  constexpr int most_links = 40;
  std::filesystem::path target = path;
  for (int links = 0; links <= most_links; ++links) {
    if (is_device_or_pipe(target)) return {};
    std::error_code no_link;
    const std::filesystem::path next = read_symlink(target, no_link);
    if (no_link) return target;
    target = target.parent_path() / next;
  }
  fail_on_file(action, path, ELOOP);
}

std::string name_in_proc(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

// A file with no name, which goes with the process. -1 if this system could not name it later.
int open_nameless([[maybe_unused]] const std::filesystem::path& folder,
                  [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0 || access(name_in_proc(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
#endif
  return -1;
}

// Failures are let pass, since some file systems have no owners or modes. The file then stays
// private.
void copy_permissions([[maybe_unused]] const std::filesystem::path& from, const struct stat& old,
                      int to) {
  const bool has_group = fchown(to, old.st_uid, old.st_gid) == 0 ||
                         fchown(to, static_cast<uid_t>(-1), old.st_gid) == 0;
  mode_t mode = old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
  // Another group must not gain what the old one had.
  if (!has_group) mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
#ifdef __linux__
  // With an access list, the group's bits are only its mask.
  constexpr const char* access_list = "system.posix_acl_access";
  std::vector<char> list(std::max<ssize_t>(getxattr(from.c_str(), access_list, nullptr, 0), 0));
  if (list.empty()) {
    fremovexattr(to, access_list);
  } else if (getxattr(from.c_str(), access_list, list.data(), list.size()) != std::ssize(list) ||
             fsetxattr(to, access_list, list.data(), list.size(), 0) != 0) {
    mode &= ~S_IRWXG;
  }
#endif
  fchmod(to, mode);
}

}  // namespace

void fail_on_file(std::string_view action, const std::filesystem::path& path, int error) {
  fail(error == ENOENT ? ErrorCode::not_found : ErrorCode::io_error, "cannot {} {}: {}", action,
       path.string(), std::generic_category().message(error));
}

void check_writable(std::string_view action, const std::filesystem::path& path) {
  const std::filesystem::path target = final_target(action, path);
  if (!target.empty() && access((folder_of(target) / ".").c_str(), W_OK) != 0) {
    fail_on_file(action, path, errno);
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, Order order)
    : path_(std::move(path)), target_(final_target("write", path_)) {
  if (!target_.empty()) {
    open_beside_target();
  } else if (order == Order::sequential) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_APPEND);
    check(descriptor_ >= 0);
  } else {
    const char* const folder = std::getenv("TMPDIR");
    std::string name = fmt::format("{}/headrace-XXXXXX", folder != nullptr ? folder : "/tmp");
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    check(descriptor_ >= 0);
    unlink(name.c_str());
    spooled_ = true;
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail_on_file("write", path_, errno);
}

void AtomicFile::open_beside_target() {
  struct stat old{};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  const mode_t mode = replaces ? 0600 : 0666;
  descriptor_ = open_nameless(folder_of(target_), mode);
  if (descriptor_ < 0) {
    give_temporary_name([&](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
      return descriptor_ >= 0;
    });
  }
  if (replaces) copy_permissions(target_, old, descriptor_);
}

// A process that was killed while it wrote may have had this one's number.
void AtomicFile::give_temporary_name(const std::function<bool(const char*)>& create) {
  static std::atomic<unsigned> counter = 0;
  const std::string name = target_.filename();
  for (;;) {
    std::filesystem::path candidate =
        target_.parent_path() / fmt::format("{}.{}-{}.tmp", cut_to(name, 200), getpid(), counter++);
    if (create(candidate.c_str())) return temporary_.swap(candidate);
    check(errno == EEXIST);
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    check(count >= 0 || errno == EINTR);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

std::int64_t AtomicFile::seek(std::int64_t offset, int whence) {
  const off_t position = lseek(descriptor_, offset, whence);
  check(position >= 0);
  return position;
}

void AtomicFile::commit() {
  if (spooled_) {
    AtomicFile pipe(path_);
    std::vector<std::byte> chunk(std::size_t{64} << 10);
    seek(0, SEEK_SET);
    while (const ssize_t count = read(descriptor_, chunk.data(), chunk.size())) {
      check(count > 0 || errno == EINTR);
      if (count > 0) pipe.write(std::span(chunk).first(count));
    }
    return pipe.commit();
  }
  if (target_.empty()) return check(close(std::exchange(descriptor_, -1)) == 0);

  // Or a crash after the rename could leave an empty file in place of the old one.
  check(fsync(descriptor_) == 0 || errno == EINVAL);
  if (temporary_.empty()) {
    const auto link_as = [nameless = name_in_proc(descriptor_)](const char* name) {
      return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(target_.c_str())) return;
    give_temporary_name(link_as);  // Only renaming can replace a file.
  }
  check(rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
}

void write_atomically(const std::filesystem::path& path, const FileParts& parts) {
  AtomicFile file(path);
  for (const std::span<const std::byte> part : parts) file.write(part);
  file.commit();
}

}  // namespace headrace
