#include "runtime/memory/value_watch.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/host_pool.hpp"
#include "base/timer.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

constexpr Clock::duration longest_poll_delay = std::chrono::milliseconds(10);
constexpr std::size_t max_skipped_writes = 1024;

std::atomic<std::uint64_t> skipped_write_count = 0;

}  // namespace

bool ValueCondition::holds_for(std::uint64_t memory) const {
  // Shifted to the top, both widths have their sign in the same bit.
  const std::size_t unused_bits = 64 - 8 * width;
  switch (kind) {
    case WaitCondition::greater_equal:
      return static_cast<std::int64_t>((memory - value) << unused_bits) >= 0;
    case WaitCondition::equal:
      return memory == value;
    case WaitCondition::bit_and:
      return (memory & value) != 0;
    case WaitCondition::bit_nor:
      break;
  }
  return (~(memory | value) << unused_bits) != 0;
}

ValueWait::ValueWait(const Use& word, ValueCondition condition, std::weak_ptr<StreamState> stream)
    : offset_(word.offset),
      word_(word.region()),
      on_host_(word_.host() != nullptr),
      condition_(condition),
      stream_(std::move(stream)) {}

void ValueWait::read_and_check(const Status& otherwise) noexcept {
  try {
    std::unique_lock lock(reading_);
    if (withdrawn_ || resolved()) return;
    const bool holds = condition_.holds_for(driver::load_word(word_));
    lock.unlock();
    if (holds || !otherwise.ok()) resolve(holds ? Status() : otherwise);
  } catch (...) {
    resolve(Status(std::current_exception()));
  }
}

void ValueWait::check(const Status& otherwise) {
  if (on_host_) return read_and_check(otherwise);
  post_to_host(continuation_priority,
               [wait = shared_from_this(), otherwise] { wait->read_and_check(otherwise); });
}

void ValueWait::poll(Clock::duration delay) {
  call_at(Clock::now() + delay, [weak = weak_from_this(), delay] {
    const std::shared_ptr<ValueWait> wait = weak.lock();
    if (!wait) return;
    wait->read_and_check({});
    if (!wait->resolved()) wait->poll(std::min(delay * 2, longest_poll_delay));
  });
}

void ValueWait::resolve(const Status& status) noexcept {
  Stage expected = Stage::waiting;
  if (!stage_.compare_exchange_strong(expected, Stage::resolving)) return;
  status_ = status;
  stage_ = Stage::resolved;
  if (const auto stream = stream_.lock()) stream->wake();
}

void ValueWait::withdraw() noexcept {
  const std::lock_guard guard(reading_);
  withdrawn_ = true;
}

std::uint64_t ValueWatch::current_stamp() { return skipped_write_count; }

trace::Point ValueWatch::last_writer() {
  const std::lock_guard guard(lock_);
  return last_writer_;
}

void ValueWatch::note_writer(trace::Point writer) {
  const std::lock_guard guard(lock_);
  last_writer_ = writer;
}

void ValueWatch::add(const std::shared_ptr<ValueWait>& wait, std::uint64_t stamp) {
  Status failure;
  {
    const std::lock_guard guard(lock_);
    by_offset_.emplace(std::pair(wait->offset_, wait.get()), wait);
    wait->writer_ = find_issued(wait->offset_, wait->condition_);
    for (const SkippedWrite& write : skipped_) {
      const bool overlaps = write.offset < wait->offset_ + wait->word_.size &&
                            wait->offset_ < write.offset + write.size;
      const bool still_failed = write.stream && write.stream->error_clears == write.error_clears;
      if (overlaps && (write.stamp > stamp || still_failed)) failure = write.status;
    }
  }
  wait->check(failure);
}

void ValueWatch::remove(const ValueWait& wait) {
  const std::lock_guard guard(lock_);
  by_offset_.erase({wait.offset_, &wait});
}

std::vector<std::shared_ptr<ValueWait>> ValueWatch::waits_on(const Use& use) const {
  std::vector<std::shared_ptr<ValueWait>> waits;
  for (auto entry = by_offset_.lower_bound({use.earliest_word(), nullptr});
       entry != by_offset_.end() && entry->first.first < use.offset + use.size; ++entry) {
    const std::shared_ptr<ValueWait>& wait = entry->second;
    if (use.overlaps(wait->offset_, wait->word_.size)) waits.push_back(wait);
  }
  return waits;
}

// The caller drops them outside the lock, since their markers go back to the driver.
ValueWatch::IssuedWords ValueWatch::remove_issued(const Use& use) {
  IssuedWords removed;
  auto entry = issued_.lower_bound(use.earliest_word());
  while (entry != issued_.end() && entry->first < use.offset + use.size) {
    const auto candidate = entry++;
    if (use.overlaps(candidate->first, candidate->second.size)) {
      removed.insert(issued_.extract(candidate));
    }
  }
  return removed;
}

std::shared_ptr<driver::Marker> ValueWatch::find_issued(std::size_t offset,
                                                        const ValueCondition& condition) const {
  const auto entry = issued_.find(offset);
  if (entry == issued_.end()) return nullptr;
  const IssuedWord& word = entry->second;
  return word.size == condition.width && condition.holds_for(word.value) ? word.marker : nullptr;
}

void ValueWatch::issued(const Use& use, std::optional<std::uint64_t> word,
                        const std::shared_ptr<driver::Marker>& marker) {
  std::unique_lock lock(lock_);
  const IssuedWords overwritten = remove_issued(use);
  std::vector<std::shared_ptr<ValueWait>> met;
  if (word && marker) {
    issued_.emplace(use.offset, IssuedWord{use.size, *word, marker});
    for (const std::shared_ptr<ValueWait>& wait : waits_on(use)) {
      if (wait->writer_) continue;
      wait->writer_ = find_issued(wait->offset_, wait->condition_);
      if (wait->writer_) met.push_back(wait);
    }
  }
  lock.unlock();
  for (const std::shared_ptr<ValueWait>& wait : met) {
    if (const auto stream = wait->stream_.lock()) stream->wake();
  }
}

std::shared_ptr<driver::Marker> ValueWatch::issued_writer(std::size_t offset,
                                                          const ValueCondition& condition,
                                                          const ValueWait* parked) {
  const std::lock_guard guard(lock_);
  return parked != nullptr ? parked->writer_ : find_issued(offset, condition);
}

void ValueWatch::written(const Use& use, std::optional<std::uint64_t> word,
                         const driver::Marker* marker) {
  std::unique_lock lock(lock_);
  std::erase_if(skipped_, [&](const SkippedWrite& write) {
    return use.offset <= write.offset && write.offset + write.size <= use.offset + use.size;
  });
  const auto latest = issued_.find(use.offset);
  const bool issued_over = latest != issued_.end() && latest->second.marker.get() != marker;
  const IssuedWords finished =
      marker != nullptr && issued_over ? IssuedWords() : remove_issued(use);
  std::vector<std::shared_ptr<ValueWait>> met;
  std::vector<std::shared_ptr<ValueWait>> unsure;
  for (std::shared_ptr<ValueWait>& wait : waits_on(use)) {
    const bool known = word && wait->offset_ == use.offset && wait->word_.size == use.size;
    if (known && !wait->condition_.holds_for(*word)) continue;
    // A known word needs no reading, and counts even if the device has overwritten it since, unless
    // that write was issued before the wait began.
    const bool counts = known && (marker == nullptr || wait->writer_.get() == marker);
    (counts ? met : unsure).push_back(std::move(wait));
  }
  lock.unlock();
  for (const std::shared_ptr<ValueWait>& wait : met) wait->resolve({});
  for (const std::shared_ptr<ValueWait>& wait : unsure) wait->check();
}

void ValueWatch::write_skipped(const Use& use, const Status& status,
                               std::shared_ptr<Progress> stream) {
  if (use.size == 0) return;
  const std::uint64_t error_clears = stream ? stream->error_clears.load() : 0;
  std::unique_lock lock(lock_);
  const IssuedWords withdrawn = remove_issued(use);
  std::erase_if(skipped_, [&](const SkippedWrite& write) {
    return write.offset == use.offset && write.size == use.size;
  });
  if (skipped_.size() == max_skipped_writes) skipped_.erase(skipped_.begin());
  skipped_.push_back(
      {use.offset, use.size, status, ++skipped_write_count, std::move(stream), error_clears});
  const auto waits = waits_on(use);
  lock.unlock();
  // An earlier write may have met the condition without the wait having read it yet.
  for (const std::shared_ptr<ValueWait>& wait : waits) wait->check(status);
}

}  // namespace headrace::detail
