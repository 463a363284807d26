#include "base/host_pool.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/adaptive_spin.hpp"
#include "base/log.hpp"
#include "base/timer.hpp"
#include "headrace/error.hpp"
#include "platform/cores.hpp"

namespace headrace {
namespace {

// About what waking a sleeping thread costs.
constexpr auto search_time = std::chrono::microseconds(20);
// With tasks waiting, fewer than this many starts in this time means that the threads are stuck.
constexpr auto stall_interval = std::chrono::microseconds(500);
constexpr std::uint64_t starts_when_healthy = 4;
// While enough threads are active, one more is added only if no task starts for a time that grows
// fourfold with each of them, up to this.
constexpr auto longest_patience = std::chrono::milliseconds(200);
constexpr auto idle_lifetime = std::chrono::seconds(10);

constinit thread_local ThreadActivity* own_activity = nullptr;

void run(std::function<void()>& function) noexcept {
  try {
    function();
  } catch (...) {
    log_message(LogLevel::error, "a host task threw: {}",
                Status(std::current_exception()).message());
  }
  function = nullptr;
}

}  // namespace

WaitInLine::WaitInLine() noexcept {
  if (own_activity != nullptr) own_activity->in_line = true;
}

WaitInLine::~WaitInLine() {
  if (own_activity != nullptr) own_activity->in_line = false;
}

/// A thread's entry in the pool's list. It allocates nothing, so a thread cannot fail to join.
class HostPool::Awake {
 public:
  explicit Awake(HostPool& pool) : pool_(pool) {}

  void join() {
    const std::lock_guard guard(pool_.awake_mutex_);
    next = std::exchange(pool_.awake_, this);
    link_ = &pool_.awake_;
    if (next != nullptr) next->link_ = &next;
  }
  void leave() {
    const std::lock_guard guard(pool_.awake_mutex_);
    *link_ = next;
    if (next != nullptr) next->link_ = link_;
  }

  ThreadActivity activity;
  Awake* next = nullptr;

 private:
  HostPool& pool_;
  Awake** link_ = nullptr;  // What points at this entry.
};

HostPool::HostPool()
    : HostPool(std::max<std::size_t>(2, platform::usable_core_count()),
               std::numeric_limits<std::size_t>::max()) {}

HostPool::HostPool(std::size_t eager_threads, std::size_t max_threads)
    : eager_threads_(eager_threads), max_threads_(max_threads) {}

void HostPool::post(int priority, std::function<void()> function) {
  std::unique_lock lock(lock_);
  tasks_.push_back({priority, arrivals_++, std::move(function)});
  std::push_heap(tasks_.begin(), tasks_.end());
  waiting_ = tasks_.size();
  const Help help = choose_help();
  lock.unlock();
  get_help(help);
}

// Counts one more thread as searching: a sleeper if there is one, and else a new thread.
HostPool::Help HostPool::add_searcher() {
  ++searching_;
  if (sleeping_ == 0) {
    ++threads_;
    return Help::start;
  }
  --sleeping_;
  return Help::wake;
}

// One searcher is enough, since it calls this in turn when it takes a task.
HostPool::Help HostPool::choose_help() {
  if (tasks_.empty() || searching_ > 0) return Help::none;
  if (threads_ - sleeping_ < eager_threads_) return add_searcher();
  if (std::exchange(watching_, true)) return Help::none;
  const std::uint64_t taken = arrivals_ - tasks_.size();
  if (std::exchange(taken_when_watched_, taken) != taken) last_progress_ = Clock::now();
  return Help::watch;
}

void HostPool::get_help(Help help) {
  if (help == Help::wake) {
    {
      const std::lock_guard guard(sleep_mutex_);
      ++wakeups_;
    }
    woken_.notify_one();
  } else if (help == Help::start) {
    try {
      start_thread("headrace-host", [this] { serve(); });
    } catch (const Error&) {
      // The system is out of threads. The tasks stay queued, and the watch tries again.
      const std::lock_guard guard(lock_);
      --threads_;
      --searching_;
      if (!std::exchange(watching_, true)) help = Help::watch;
    }
  }
  if (help == Help::watch) {
    call_inline_at(Clock::now() + stall_interval, [this] { check_for_stall(); });
  }
}

std::size_t HostPool::count_active_threads(Clock::time_point now) {
  const std::lock_guard guard(awake_mutex_);
  std::size_t count = 0;
  for (Awake* thread = awake_; thread != nullptr; thread = thread->next)
    count += thread->activity.is_active(now) ? 1 : 0;
  return count;
}

void HostPool::check_for_stall() {
  const Clock::time_point now = Clock::now();
  const std::size_t active = count_active_threads(now);
  Clock::duration patience = stall_interval;
  for (std::size_t each = eager_threads_; each <= active && patience < longest_patience; ++each)
    patience = std::min<Clock::duration>(4 * patience, longest_patience);

  std::unique_lock lock(lock_);
  watching_ = false;
  const std::uint64_t starts = arrivals_ - tasks_.size() - taken_when_watched_;
  const bool stalled = !tasks_.empty() && searching_ == 0 &&
                       (active < eager_threads_ ? starts < starts_when_healthy
                                                : starts == 0 && now - last_progress_ >= patience);
  const bool can_add = sleeping_ > 0 || threads_ < max_threads_;
  const Help help = stalled && can_add ? add_searcher() : choose_help();
  lock.unlock();
  get_help(help);
}

void HostPool::serve() {
  AdaptiveSpin spin;
  Awake self(*this);
  own_activity = &self.activity;
  self.join();
  for (;;) {
    const bool found = spin.until(search_time, [this] { return has_waiting(); });
    std::unique_lock lock(lock_);
    if (tasks_.empty()) {
      if (found && searching_ == 1) continue;
      --searching_;
      ++sleeping_;
      lock.unlock();
      self.leave();
      if (!sleep()) break;
      self.join();
      continue;
    }
    std::pop_heap(tasks_.begin(), tasks_.end());
    std::function<void()> function = std::move(tasks_.back().function);
    tasks_.pop_back();
    waiting_ = tasks_.size();
    --searching_;
    const Help help = choose_help();
    lock.unlock();
    get_help(help);
    run(function);
    lock.lock();
    ++searching_;
  }
  own_activity = nullptr;
}

// False if the thread has been idle so long that it should end.
bool HostPool::sleep() {
  std::unique_lock lock(sleep_mutex_);
  while (!woken_.wait_for(lock, idle_lifetime, [this] { return wakeups_ > 0; })) {
    const std::lock_guard guard(lock_);
    if (sleeping_ == 0) continue;  // A wake-up for this thread is on its way.
    --sleeping_;
    --threads_;
    return false;
  }
  --wakeups_;
  return true;
}

void post_to_host(int priority, std::function<void()> task) {
  process_instance<HostPool>().post(priority, std::move(task));
}

bool host_tasks_waiting() noexcept { return process_instance<HostPool>().has_waiting(); }

}  // namespace headrace
