#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/locks.hpp"
#include "monitor/recording.hpp"
#include "runtime/context_state.hpp"
#include "trace/tap.hpp"

namespace headrace::monitor {

/// A ring, and the contexts that feed it. Any thread may call it.
class Recorder {
 public:
  explicit Recorder(std::size_t max_events);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// A context takes the place of a like one that has ended, so the list does not grow for ever.
  /// `calibrated` has what is known of its peaks.
  void add(const std::shared_ptr<detail::ContextState>& context, RecordedDevice calibrated);
  bool has(const detail::ContextState& context);

  void set_enabled(bool enabled);
  bool enabled();

  /// From `since` until now. `ask_devices` is false where their drivers may be gone.
  Recording read(Time since, bool ask_devices = true);

 private:
  struct Source {
    std::weak_ptr<detail::ContextState> context;
    std::shared_ptr<trace::Tap> tap;
    std::string kind;  // Its id, before that was made unique.
    RecordedDevice device;
  };

  trace::Ring ring_;
  Mutex mutex_;  // Guards `sources_`, and orders changes to the ring's `off_since`.
  std::vector<Source> sources_;
};

}  // namespace headrace::monitor
