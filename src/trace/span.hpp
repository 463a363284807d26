#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/export.hpp"
#include "trace/clock.hpp"

namespace headrace::trace {

enum class Kind : std::uint8_t {
  none,
  // A stream's work.
  host,
  kernel,
  run,
  copy,
  fill,
  native,
  // Work that is in no stream.
  user,
  operation,  ///< One attempt, in an ExecutionContext.

  step,       ///< One kernel of a run.
  wait,       ///< A stream stands still for something other than its own work.
  link,       ///< An instant: the stream's work from `sequence` on comes after `cause`.
  host_wait,  ///< An instant: a thread of the application begins to wait for `cause`.
  memory,     ///< An instant: the pool has `bytes` in use, and `reserved`.
  growth,     ///< The pool takes memory from the device.
  reclaim,    ///< The pool is out of room, and looks for some.
  pause,      ///< Recording was off.
  outcome,    ///< A run as its caller saw it. See run_outcome.hpp.
};

enum class Outcome : std::uint8_t { succeeded, failed, cancelled, missed_deadline };

constexpr bool is_stream_work(Kind kind) { return kind >= Kind::host && kind <= Kind::native; }
constexpr bool is_work(Kind kind) { return kind >= Kind::host && kind <= Kind::operation; }

struct Label {
  std::string name;
  std::string type;  ///< What latencies are grouped by: "upload", "MatMul".
  std::vector<std::pair<std::string, std::string>> details = {};
  // These two are for the kernels of a run.
  bool falls_back = false;  ///< The CPU runs it, since its device cannot.
  /// It does all its FLOPs as f32 multiply-adds and touches all its bytes, so its speed is one that
  /// the device can reach.
  bool exact = false;
};
using LabelPointer = std::shared_ptr<const Label>;

/// These two cut long texts short and drop details past a count, to bound a ring's memory.
std::string shortened(std::string text);
HEADRACE_INTERNAL LabelPointer make_label(Label label);
/// For a label that is never freed, and so costs nothing to copy. Keep it in a static variable.
LabelPointer permanent_label(std::string_view name, std::string_view type);

/// A stream, for those who outlive it.
struct Track {
  std::uint64_t id = 0;
  std::string name;
  int priority = 0;
};
using TrackPointer = std::shared_ptr<const Track>;

/// An operation of a stream; or with stream 0, a span that is in no stream.
struct Point {
  std::uint64_t stream = 0;
  std::uint64_t sequence = 0;
};

/// What is known of a piece of work before it runs. 0 stands for unknown.
struct Work {
  LabelPointer label = {};
  double flops = 0;
  std::uint64_t bytes = 0;    ///< Read and written, each counted once.
  std::uint32_t blocks = 0;   ///< Of a launch,
  std::uint32_t threads = 0;  ///< and in each of them.
};

/// A span, less what its recorder adds.
struct Facts {
  Kind kind = Kind::none;
  bool failed = false;
  bool running : 1 = false;    ///< Its end is only the time at which somebody looked.
  bool has_steps : 1 = false;  ///< Then they carry the FLOPs and bytes.
  Outcome outcome = Outcome::succeeded;
  std::uint32_t device = 0;
  Work work = {};
  Time submitted = 0;
  Time start = 0;
  Time end = 0;
  std::uint64_t sequence = 0;
  Point cause = {};
  std::uint64_t reserved = 0;

  Time duration() const { return end - start; }
};

struct Span : Facts {
  TrackPointer track;

  std::uint64_t stream() const { return track ? track->id : 0; }
};

/// Times the kernels of one job. Calls come one at a time.
class StepTimer {
 public:
  /// Ends the current step, if any, and begins `next` unless that is null.
  virtual void step(const Work* next) noexcept = 0;
  /// For kernels that cannot be timed one by one.
  virtual void count(const Work& work) noexcept = 0;

 protected:
  ~StepTimer() = default;
};

}  // namespace headrace::trace
