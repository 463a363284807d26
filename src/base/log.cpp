#include "base/log.hpp"

#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "base/spin.hpp"

namespace headrace {
namespace {

struct Sink {
  SpinLock lock;  // Guards the members below.
  std::shared_ptr<const Logger> logger;
  LogLevel least = LogLevel::info;
};

Sink& sink() {
  return made_once([] { return Sink(); });
}

}  // namespace

std::string_view to_string(LogLevel level) {
  switch (level) {
    case LogLevel::debug:
      return "debug";
    case LogLevel::info:
      return "info";
    case LogLevel::warning:
      return "warning";
    case LogLevel::error:
      break;
  }
  return "error";
}

void set_logger(Logger logger, LogLevel least) {
  auto shared = logger ? std::make_shared<const Logger>(std::move(logger)) : nullptr;
  const std::lock_guard guard(sink().lock);
  sink().logger.swap(shared);
  sink().least = least;
}

void log_finding(LogLevel level, std::string_view message) noexcept {
  std::unique_lock lock(sink().lock);
  const bool has_logger = sink().logger != nullptr;
  lock.unlock();
  if (has_logger) return log_message(level, "{}", message);
  if (message.ends_with('\n')) message.remove_suffix(1);
  try {
    std::fputs(fmt::format("headrace: {}\n", message).c_str(), stderr);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): nowhere is left to report it.
  }
}

void log_formatted(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    std::shared_ptr<const Logger> logger;
    {
      const std::lock_guard guard(sink().lock);
      if (level >= sink().least) logger = sink().logger;
    }
    if (logger) (*logger)(level, fmt::vformat(format, args));
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
  }
}

}  // namespace headrace
