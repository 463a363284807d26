#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "trace/ring.hpp"

namespace headrace::trace {

/// Where one source's spans go: to each ring that is attached.
class Tap {
 public:
  /// Whether work that starts now should be timed.
  bool active() const noexcept { return active_; }

  void record(const Facts& facts, const TrackPointer& track = {}) noexcept;

  /// A number for a span that is in no stream, as its `sequence`.
  static std::uint64_t next_sequence() noexcept;
  /// Such a span counts as running from `open` until `close`, which records it.
  void open(const Facts& facts) noexcept;
  void close(std::uint64_t sequence, Time end, bool failed) noexcept;
  void list_open(std::vector<Span>& spans) const;

  /// The ring must be detached before it dies. Its spans from here are marked with `device`.
  void attach(Ring& ring, std::uint32_t device);
  void detach(const Ring& ring) noexcept;
  /// Call it after an attached ring was switched on or off.
  void update() noexcept;

 private:
  struct Sink {
    Ring* ring;
    std::uint32_t device;
  };

  void write(const Facts& facts, const TrackPointer& track) noexcept;

  std::atomic<bool> active_ = false;
  // `record_lock` guards these two.
  std::vector<Sink> sinks_;
  std::map<std::uint64_t, Facts> open_;
};

}  // namespace headrace::trace
