#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/log.hpp"
#include "base/spin.hpp"
#include "headrace/execution_context.hpp"

namespace headrace::detail {

/// What all parts of an ExecutionContext share. Any thread may use it, with no lock.
struct ExecutionServices {
  ExecutionServices(Context device_context, ExecutionOptions settings)
      : context(std::move(device_context)),
        options(std::move(settings)),
        streams(context),
        errors(options.recovery),
        fallback_streams(options.recovery.fallback) {}

  const Context& context_for(bool on_fallback) const {
    return on_fallback ? *options.recovery.fallback : context;
  }

  Clock::time_point now() const {
    return options.recovery.clock ? options.recovery.clock() : Clock::now();
  }

  void log(LogLevel level, const std::string& message) const noexcept {
    if (!options.logger) return log_message(level, "{}", message);
    try {
      options.logger(level, message);
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
    }
  }

  const Context context;
  const ExecutionOptions options;
  const StreamPool streams;
  const EventManager events;
  const ErrorHandler errors;
  const std::optional<StreamPool> fallback_streams;
};

}  // namespace headrace::detail
