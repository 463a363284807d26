#pragma once

#include <functional>
#include <string_view>

#include "headrace/export.hpp"

namespace headrace {

enum class LogLevel { debug, info, warning, error };

/// "debug", "info", "warning" or "error".
HEADRACE_API std::string_view to_string(LogLevel level);

/// Receives messages from any thread, possibly from several at once. It must not block on
/// Headrace's work, and what it throws is ignored.
using Logger = std::function<void(LogLevel, std::string_view)>;

/// Sets the process's logger. There is none at first, and an empty function removes it. Without
/// one, the race checker and the watchdog write to stderr, and nothing else is printed.
HEADRACE_API void set_logger(Logger logger, LogLevel least = LogLevel::info);

}  // namespace headrace
