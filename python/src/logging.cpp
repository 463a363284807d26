#include "logging.hpp"

#include <deque>
#include <mutex>

#include "base/host_pool.hpp"
#include "base/locks.hpp"
#include "interpreter.hpp"

namespace headrace::python {
namespace {

int python_level(LogLevel level) { return 10 * (static_cast<int>(level) + 1); }

class Forwarder : public std::enable_shared_from_this<Forwarder> {
 public:
  explicit Forwarder(nb::handle logger) : log_(hold_callable(logger.attr("log"))) {}

  void add(LogLevel level, std::string_view text) {
    const std::lock_guard lock(mutex_);
    // In a forked child, the thread that was forwarding the parent's messages is gone.
    if (std::exchange(generation_, process_generation()) != process_generation()) messages_.clear();
    messages_.emplace_back(level, text);
    if (messages_.size() > 1) return;
    post_to_host(continuation_priority, [self = shared_from_this()] { self->forward_all(); });
  }

 private:
  void forward_all() {
    std::unique_lock lock(mutex_);
    for (; !messages_.empty(); messages_.pop_front()) {
      const auto [level, text] = messages_.front();
      lock.unlock();
      forward(level, text);
      lock.lock();
    }
  }

  void forward(LogLevel level, const std::string& text) const {
    try {
      with_gil([&] {
        const nb::object message =
            nb::bytes(text.c_str()).attr("decode")("utf-8", "backslashreplace");
        call(log_.get(), nb::make_tuple(python_level(level), "%s", message));
      });
    } catch (const Error&) {
      return;  // There is nowhere left to report it.
    }
  }

  const Held log_;
  Mutex mutex_;  // Guards `messages_`, whose first is the one being forwarded.
  std::deque<std::pair<LogLevel, std::string>> messages_;
  std::uint32_t generation_ = process_generation();
};

}  // namespace

Logger to_logger(nb::handle logger) {
  if (logger.is_none()) return {};
  return [forwarder = std::make_shared<Forwarder>(logger)](LogLevel level, std::string_view text) {
    forwarder->add(level, text);
  };
}

void bind_logging(nb::module_& module) {
  module.def(
      "set_logger",
      [](const PythonLogger& logger) {
        const bool debug =
            !logger.is_none() &&
            nb::cast<bool>(logger.attr("isEnabledFor")(python_level(LogLevel::debug)));
        set_logger(to_logger(logger), debug ? LogLevel::debug : LogLevel::info);
      },
      "logger"_a.none(), "Sends the library's messages there. There is none at first.");
}

}  // namespace headrace::python
