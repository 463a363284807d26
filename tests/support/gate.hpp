#pragma once

// Proving order without sleeping.

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/patience.hpp"

namespace headrace::test {

/// Holds threads until it is opened. Copies share it, so work that captures one may outlive a test.
class Gate {
 public:
  void open() const {
    const std::shared_ptr<State> state = state_;
    const std::lock_guard guard(state->mutex);
    state->open = true;
    state->changed.notify_all();
  }

  /// Blocks until the gate is open.
  void pass() const {
    std::unique_lock lock(state_->mutex);
    ++state_->arrivals;
    state_->changed.notify_all();
    if (!state_->changed.wait_for(lock, patience, [&] { return state_->open; })) {
      throw std::runtime_error("a gate was never opened");
    }
  }
  void operator()() const { pass(); }

  /// Blocks until this many threads have come to the gate.
  void await_arrivals(int count = 1) const {
    std::unique_lock lock(state_->mutex);
    if (!state_->changed.wait_for(lock, patience, [&] { return state_->arrivals >= count; })) {
      throw std::runtime_error("too few threads came to a gate");
    }
  }

 private:
  struct State {
    std::mutex mutex;  // Guards the members below.
    std::condition_variable changed;
    bool open = false;
    int arrivals = 0;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Numbers in the order that threads noted them. Copies share it.
class Journal {
 public:
  void note(int entry) const {
    const std::lock_guard guard(state_->mutex);
    state_->entries.push_back(entry);
  }
  /// A function that notes the entry.
  auto noting(int entry) const {
    return [journal = *this, entry] { journal.note(entry); };
  }
  std::vector<int> entries() const {
    const std::lock_guard guard(state_->mutex);
    return state_->entries;
  }

 private:
  struct State {
    std::mutex mutex;  // Guards `entries`.
    std::vector<int> entries;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// For a state that nothing announces: polls until it holds, and is false only if it never does.
template <class Predicate>
bool eventually(Predicate holds) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

}  // namespace headrace::test
