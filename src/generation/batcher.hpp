#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "base/locks.hpp"
#include "base/process.hpp"
#include "generation/request.hpp"

namespace headrace::generation {

class Batcher;

struct Sequence {
  const std::shared_ptr<Batcher> batcher;
  const Stream stream;

  // The batcher guards the rest.
  TokenState state = {};
  std::deque<std::shared_ptr<Request>> queue = {};
  std::weak_ptr<Request> latest = {};
  /// The request whose tokens are in the running step. No other is applied until that has ended.
  std::shared_ptr<Request> in_step = {};
};

/// Works through the requests of one model's sequences that have one context and priority. It runs
/// one step at a time, in a stream of its own, over all the sequences that need logits.
///
/// A request is two entries in its sequence's stream: a callback that lets it start, unless the
/// stream is idle, and a wait for its end. Requests with nothing between them share the callback,
/// so that sequences share steps even in one stream.
class Batcher : public std::enable_shared_from_this<Batcher> {
 public:
  using SequencePointer = std::shared_ptr<Sequence>;
  using RequestPointer = std::shared_ptr<Request>;

  /// A sequence's length after its queue, or if not `exact` the least that this can be.
  struct Length {
    std::size_t tokens = 0;
    bool exact = true;
  };

  Batcher(std::shared_ptr<const StepRunner> model, const Stream& like);

  bool serves(const Stream& stream) const;

  Length length(const Sequence& sequence) const;
  /// Queues the request, or throws and queues nothing. Gives the length before it.
  Length submit(const SequencePointer& sequence, const RequestPointer& request);
  void cancel(Sequence& sequence, const RequestPointer& request);
  /// Calls `change` under the lock, and then goes on with whatever that has made possible.
  void update(const std::function<void(Deferred&)>& change);

 private:
  struct Step {
    std::vector<SequencePointer> sequences;
    std::vector<StepPart> parts;
    /// Caches that the stream copies from ahead of the run. Until then nobody may write to them.
    std::vector<std::shared_ptr<const KvCache>> sources;
    bool gives_logits = false;  ///< Whether the host needs any.
    Run run;
  };

  void check_not_orphaned();
  std::shared_ptr<Turn> take_turn(const Stream& stream);

  // These need the lock.
  static void end(Request& request, const Status& status, Deferred& later);
  static bool advance(Sequence& sequence, Deferred& later);
  std::vector<SequencePointer> advance_all(Deferred& later);
  void cancel_unwanted_step(Deferred& later) const;
  StepPart take_part(TokenState& state, std::size_t most_tokens, Step& step) const;
  std::shared_ptr<Step> form_step(Deferred& later);

  // These run on host threads, one after the other.
  void take_steps();
  Run begin_step();
  void finish_step(const Results& results, Status status);

  const std::shared_ptr<const StepRunner> model_;
  const Stream stream_;
  std::atomic<std::uint64_t> process_ = process_generation();  // The last that used it.

  // Keeps the order of requests in a stream that of their queues. It guards `turns_`, and is taken
  // before `mutex_`.
  Mutex submit_mutex_;
  std::vector<std::weak_ptr<Turn>> turns_;

  mutable Mutex mutex_;              // Guards the members below, the sequences and their requests.
  std::list<SequencePointer> busy_;  // Those with requests, the longest without a step first.
  bool stepping_ = false;            // Whether a step is being formed or is running.
  std::shared_ptr<Step> step_;
};

}  // namespace headrace::generation
