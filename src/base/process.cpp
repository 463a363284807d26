#include "base/process.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "base/cpu_set.hpp"
#include "base/fail.hpp"

namespace headrace {

std::atomic<std::uint32_t> detail::generation = 1;

namespace {

constinit thread_local bool is_library_thread = false;

/// A new thread inherits its creator's mask, so blocking here leaves it no window.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS, SIGPROF}) {
      sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_;
};

}  // namespace

void yield_thread() noexcept { std::this_thread::yield(); }

bool on_library_thread() noexcept { return is_library_thread; }

void start_thread(const std::string& name, std::function<void()> body) try {
  const BlockedSignals blocked;
  std::thread([name, body = std::move(body)] {
#ifdef __linux__
    pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
#endif
    pin_this_thread(allowed_cores());
    is_library_thread = true;
    body();
  }).detach();
} catch (const std::system_error& error) {
  fail(ErrorCode::unavailable, "the system refused the thread \"{}\": {}", name, error.what());
}

}  // namespace headrace
