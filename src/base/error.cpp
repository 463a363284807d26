#include "headrace/error.hpp"

#include <new>

namespace headrace {

std::string_view to_string(ErrorCode code) {
  switch (code) {
    case ErrorCode::ok:
      return "ok";
    case ErrorCode::invalid_argument:
      return "invalid_argument";
    case ErrorCode::not_found:
      return "not_found";
    case ErrorCode::unsupported:
      return "unsupported";
    case ErrorCode::out_of_memory:
      return "out_of_memory";
    case ErrorCode::cancelled:
      return "cancelled";
    case ErrorCode::timeout:
      return "timeout";
    case ErrorCode::paused:
      return "paused";
    case ErrorCode::dependency_failed:
      return "dependency_failed";
    case ErrorCode::deadlock:
      return "deadlock";
    case ErrorCode::unavailable:
      return "unavailable";
    case ErrorCode::device_lost:
      return "device_lost";
    case ErrorCode::io_error:
      return "io_error";
    case ErrorCode::build_failed:
      return "build_failed";
    case ErrorCode::internal:
      return "internal";
    case ErrorCode::unknown:
      break;
  }
  return "unknown";
}

Status::Status(ErrorCode code, const std::string& message) {
  if (code != ErrorCode::ok) exception_ = std::make_exception_ptr(Error(code, message));
}

ErrorCode Status::code() const noexcept {
  try {
    throw_if_failed();
    return ErrorCode::ok;
  } catch (const Error& error) {
    return error.code();
  } catch (const std::bad_alloc&) {
    return ErrorCode::out_of_memory;
  } catch (...) {
    return ErrorCode::unknown;
  }
}

std::string Status::message() const {
  try {
    throw_if_failed();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace headrace
