#include "base/log.hpp"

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
  static auto* const instance = new Sink;
  return *instance;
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
