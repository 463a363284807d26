#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "headrace/export.hpp"

namespace headrace {

/// The kind of a failure. New codes are only ever added at the end.
enum class ErrorCode {
  ok,
  invalid_argument,
  not_found,
  unsupported,
  out_of_memory,
  cancelled,
  timeout,
  paused,
  dependency_failed,
  deadlock,
  unavailable,
  device_lost,
  io_error,      ///< A file could not be read or written.
  build_failed,  ///< A kernel's source did not compile; the message carries the log.
  internal,      ///< A fault of Headrace or of a driver.
  unknown,       ///< An exception that is not an `Error`, thrown by the application's code.
};

/// The code's name as it is spelled above.
HEADRACE_API std::string_view to_string(ErrorCode code);

/// Every failure that Headrace reports. The message names the object, what was expected and what
/// came.
class HEADRACE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

/// Success, or the exception that some work failed with.
class HEADRACE_API Status {
 public:
  Status() = default;
  explicit Status(std::exception_ptr exception) noexcept : exception_(std::move(exception)) {}
  Status(ErrorCode code, const std::string& message);

  bool ok() const noexcept { return !exception_; }
  /// `ErrorCode::ok` on success, and `ErrorCode::unknown` for an exception of the application's.
  ErrorCode code() const noexcept;
  /// Empty on success.
  std::string message() const;
  /// The exception as it was thrown; null on success.
  const std::exception_ptr& exception() const noexcept { return exception_; }
  void throw_if_failed() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::exception_ptr exception_;
};

}  // namespace headrace

namespace hr = headrace;
