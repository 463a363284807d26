#include "base/timeline.hpp"

#include <memory>

#include "base/blocking.hpp"

namespace headrace {

void Timeline::update_least_wanted() noexcept {
  least_wanted_ = subscribers_.empty() ? nobody : subscribers_.begin()->first.first;
}

bool Timeline::subscribe(std::uint64_t value, std::function<void()> function, Ticket* ticket) {
  if (reached(value)) return false;
  Subscribers::node_type withdrawn;  // Freed outside the lock.
  const std::lock_guard guard(lock_);
  const auto entry = subscribers_.emplace(Ticket{value, ++last_serial_}, std::move(function)).first;
  update_least_wanted();
  if (reached(value)) {
    withdrawn = subscribers_.extract(entry);
    update_least_wanted();
    return false;
  }
  if (ticket != nullptr) *ticket = entry->first;
  return true;
}

void Timeline::unsubscribe(const Ticket& ticket) noexcept {
  Subscribers::node_type withdrawn;  // Freed outside the lock.
  const std::lock_guard guard(lock_);
  withdrawn = subscribers_.extract(ticket);
  update_least_wanted();
}

void Timeline::call_released() noexcept {
  for (;;) {
    std::unique_lock lock(lock_);
    if (subscribers_.empty() || !reached(subscribers_.begin()->first.first)) return;
    const Subscribers::node_type released = subscribers_.extract(subscribers_.begin());
    update_least_wanted();
    lock.unlock();
    released.mapped()();
  }
}

bool Timeline::wait(std::uint64_t value, Timeout limit) {
  if (reached(value)) return true;
  if (limit.duration() == Clock::duration::zero()) return false;
  refuse_to_block_a_worker();
  const auto done = [&] { return reached(value); };
  if (poll_before_sleeping(limit, done)) return true;

  const auto sleeper = std::make_shared<Sleeper>();
  Ticket ticket;
  if (!subscribe(value, [sleeper] { sleeper->wake(); }, &ticket)) return true;
  if (sleeper->sleep(limit.deadline(), done)) return true;
  unsubscribe(ticket);
  return false;
}

}  // namespace headrace
