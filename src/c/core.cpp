#include "c/calls.hpp"

namespace headrace::c {
namespace {

/// Null unless the handle is a live status.
const Failure* failure_of(hr_status* status) {
  const std::shared_ptr<const void> object = try_find_handle(Kind<hr_status>::name, status);
  return object ? static_cast<const Shared<Failure>*>(object.get())->get() : nullptr;
}

hr_status* status_with_prefix(const Status& status, const char* function) noexcept {
  if (status.ok()) return nullptr;
  try {
    std::string message = status.message();
    if (function != nullptr) message = fmt::format("{}: {}", function, message);
    return make_handle<hr_status>(share(Failure{status.code(), std::move(message)}));
  } catch (...) {
    return status_for_no_memory();
  }
}

}  // namespace

hr_status* make_status(const Status& status) noexcept {
  return status_with_prefix(status, nullptr);
}

hr_status* current_status(const char* function) noexcept {
  try {
    throw;
  } catch (const BadArgument&) {
    return status_with_prefix(Status(std::current_exception()), function);
  } catch (...) {
    return make_status(Status(std::current_exception()));
  }
}

Error error_of(hr_status* status) {
  const Shared<Failure> failure = get(status);
  return {failure->code, failure->message};
}

void throw_if_failed(hr_status* returned) {
  if (returned == nullptr) return;
  Error error = error_of(returned);
  hr_release(returned);
  throw std::move(error);
}

std::function<void(const Status&)> calling(hr_callback callback, void* user) {
  return [callback = required(callback, "the callback"), user](const Status& status) {
    callback(user, Owned<hr_status>(make_status(status)).get());
  };
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

const char* hr_version() { return HEADRACE_VERSION; }

hr_status* hr_status_create(hr_code code, const char* message) {
  return call(__func__, [&] {
    if (code == HR_OK) refuse("HR_OK is no failure: success is a null status");
    throw Error(enum_of(code, ErrorCode::unknown, "hr_code"), string_of(message, "the message"));
  });
}

hr_code hr_status_code(hr_status* status) {
  if (status == nullptr) return HR_OK;
  const Failure* const failure = failure_of(status);
  return failure != nullptr ? static_cast<hr_code>(failure->code) : HR_INVALID_ARGUMENT;
}

const char* hr_status_message(hr_status* status) {
  if (status == nullptr) return "";
  const Failure* const failure = failure_of(status);
  return failure != nullptr ? failure->message.c_str() : "this is not a live hr_status";
}

const char* hr_code_name(hr_code code) {
  const bool known = code >= HR_OK && code <= HR_UNKNOWN;
  return name_in_c(known ? static_cast<ErrorCode>(code) : ErrorCode::unknown);
}

hr_status* hr_text_get(hr_text* text, const char** characters, size_t* length) {
  return give(__func__, characters, [&] {
    const Shared<std::string> string = get(text);
    if (length != nullptr) *length = string->size();
    return string->c_str();
  });
}

hr_status* hr_set_logger(hr_log_level least, hr_logger logger, void* user, hr_cleanup cleanup) {
  return call(__func__, [&] {
    const LogLevel level = enum_of(least, LogLevel::error, "hr_log_level");
    UserData::hand_over(user, cleanup, [&](const User& data) {
      if (logger == nullptr) return set_logger({}, level);
      const auto forward = [logger, data](LogLevel severity, std::string_view message) {
        logger(data->get(), static_cast<hr_log_level>(severity), std::string(message).c_str());
      };
      set_logger(forward, level);
    });
  });
}
