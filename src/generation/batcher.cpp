#include "generation/batcher.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "executor/run_stages.hpp"
#include "runtime/access.hpp"

namespace headrace::generation {
namespace {

// Sequences that are decoding wait for a whole step, so a prompt beside them goes in short chunks.
constexpr std::size_t shared_chunk_fraction = 8;
// A cache that grows moves, and a GPU then launches two steps kernel by kernel and captures anew.
constexpr std::size_t least_gpu_room = 128;

// A blocking stream also comes after the legacy stream's work.
std::uint64_t work_before(const Stream& stream) {
  return submitted_to(stream) +
         (stream.non_blocking() ? 0 : submitted_to(stream.context().legacy_stream()));
}

bool is_ready_for_work(const Stream& stream) {
  if (!stream.finished() || !stream.status().ok()) return false;
  if (stream.non_blocking()) return true;
  const Stream legacy = stream.context().legacy_stream();
  return stream != legacy && legacy.finished();
}

Status missed_deadline(const Request& request) {
  return {ErrorCode::timeout, request.label + " missed its deadline"};
}

void run_deferred(Deferred& later) {
  for (const std::function<void()>& action : std::exchange(later, {})) action();
}

}  // namespace

Batcher::Batcher(std::shared_ptr<const StepRunner> model, const Stream& like)
    : model_(std::move(model)),
      stream_(like.context().create_stream(
          {.priority = like.priority(), .non_blocking = true, .name = "language model"})) {}

// A forked child has none of the threads that were taking the steps.
bool Batcher::serves(const Stream& stream) const {
  return process_ == process_generation() && stream.priority() == stream_.priority() &&
         stream.context() == stream_.context();
}

Batcher::Length Batcher::length(const Sequence& sequence) const {
  const std::lock_guard lock(mutex_);
  Length length{sequence.state.tokens.size()};
  for (const RequestPointer& request : sequence.queue) {
    if (!request->applied) length.tokens = request->length_after(length.tokens);
    length.exact = length.exact && !request->is_open_ended();
  }
  return length;
}

void Batcher::check_not_orphaned() {
  const std::lock_guard lock(mutex_);
  if (process_ == process_generation()) return;
  if (stepping_ || !busy_.empty()) {
    fail(ErrorCode::unavailable,
         "the model was at work when this process was forked; create a new sequence");
  }
  process_ = process_generation();
}

std::shared_ptr<Turn> Batcher::take_turn(const Stream& stream) {
  std::erase_if(turns_, std::mem_fn(&std::weak_ptr<Turn>::expired));
  const std::uint64_t before = work_before(stream);
  for (const std::weak_ptr<Turn>& each : turns_) {
    std::shared_ptr<Turn> turn = each.lock();
    if (!turn || turn->stream != stream || turn->submitted != before) continue;
    // The stream's error may have been cleared since.
    const std::lock_guard lock(mutex_);
    if (!turn->arrival || turn->arrival->ok()) return turn;
  }
  auto turn = std::make_shared<Turn>(Turn{stream});
  turns_.push_back(turn);
  if (is_ready_for_work(stream)) {
    turn->arrival.emplace();
    return turn;
  }
  stream.callback([self = shared_from_this(), weak = std::weak_ptr(turn)](const Status& status) {
    self->update([&](Deferred& /*later*/) {
      if (const std::shared_ptr<Turn> reached = weak.lock()) reached->arrival = status;
    });
  });
  return turn;
}

Batcher::Length Batcher::submit(const SequencePointer& sequence, const RequestPointer& request) {
  std::unique_lock submitting(submit_mutex_);
  check_not_orphaned();
  const Length before = length(*sequence);
  request->check(before.tokens, before.exact);
  request->turn = take_turn(sequence->stream);
  sequence->stream.wait(request->done, 1);
  request->turn->submitted = work_before(sequence->stream);
  update([&](Deferred& /*later*/) {
    if (std::ranges::count(busy_, sequence) == 0) busy_.push_back(sequence);
    sequence->queue.push_back(request);
    sequence->latest = request;
    submitting.unlock();
    if (!request->deadline) return;
    const Status late = missed_deadline(*request);
    request->timer = call_at(*request->deadline, [self = shared_from_this(), request, late] {
      self->update([&](Deferred& later) { end(*request, late, later); });
    });
  });
  return before;
}

void Batcher::cancel(Sequence& sequence, const RequestPointer& request) {
  update([&](Deferred& later) {
    const Status status(ErrorCode::cancelled, request->label + " was cancelled");
    if (!request->ended) {
      if (request->applied) request->take_back(sequence.state);
      std::erase(sequence.queue, request);
      request->turn.reset();
      return end(*request, status, later);
    }
    // To its reader, a generation that has run ahead to its end is still under way.
    auto* const generation = dynamic_cast<GenerateRequest*>(request.get());
    if (generation == nullptr || !generation->has_unread() || sequence.latest.lock() != request)
      return;
    generation->take_back(sequence.state);
    generation->report(status, later);
  });
}

void Batcher::update(const std::function<void(Deferred&)>& change) {
  Deferred later;
  {
    const std::lock_guard lock(mutex_);
    change(later);
    cancel_unwanted_step(later);
    if (!advance_all(later).empty() && !std::exchange(stepping_, true))
      post_to_host(stream_.priority(), [self = shared_from_this()] { self->take_steps(); });
  }
  run_deferred(later);
}

// The future comes first, so that it is ready for whoever sees the stream pass.
void Batcher::end(Request& request, const Status& status, Deferred& later) {
  if (std::exchange(request.ended, true)) return;
  request.timer.cancel();
  request.report(status, later);
  later.emplace_back([done = request.done] { done.signal(1); });
}

// Does all that needs no step. True if the first request that is left needs one.
bool Batcher::advance(Sequence& sequence, Deferred& later) {
  if (sequence.in_step) return false;
  for (; !sequence.queue.empty(); sequence.queue.pop_front()) {
    Request& request = *sequence.queue.front();
    if (!request.turn->arrival || (!request.applied && !request.can_apply())) return false;
    try {
      if (!std::exchange(request.applied, true)) request.apply(sequence.state, later);
      if (request.needs_logits()) request.turn->arrival->throw_if_failed();
      if (request.deadline && *request.deadline <= std::chrono::steady_clock::now())
        missed_deadline(request).throw_if_failed();
      if (const auto choice = std::exchange(request.choice, {}); choice && !request.ended)
        request.take_choice(*choice, sequence.state, later);
      while (!request.ended && request.needs_logits()) {
        if (sequence.state.logits.empty()) return true;
        request.take_logits(sequence.state, later);
      }
      end(request, {}, later);
    } catch (...) {
      end(request, Status(std::current_exception()), later);
    }
    request.turn.reset();
  }
  return false;
}

std::vector<Batcher::SequencePointer> Batcher::advance_all(Deferred& later) {
  std::vector<SequencePointer> waiting;
  for (auto each = busy_.begin(); each != busy_.end();) {
    if (advance(**each, later)) waiting.push_back(*each);
    if (!(*each)->queue.empty()) {
      ++each;
      continue;
    }
    // If it has no handle, its cache is free before anyone hears that its work is done.
    later.emplace(later.begin(), [idle = std::move(*each)]() mutable { idle.reset(); });
    each = busy_.erase(each);
  }
  return waiting;
}

void Batcher::cancel_unwanted_step(Deferred& later) const {
  const auto has_left = [](const SequencePointer& each) { return each->in_step->ended; };
  if (step_ && step_->run.valid() && std::ranges::all_of(step_->sequences, has_left))
    later.emplace_back([run = step_->run] { run.cancel(); });
}

StepPart Batcher::take_part(TokenState& state, std::size_t most_tokens, Step& step) const {
  const std::size_t length = state.tokens.size();
  const bool is_long = std::cmp_greater(length, model_->rules().short_length);
  if (std::exchange(state.is_long, is_long) != is_long) state.cached = 0;
  // After a rewind, the last token runs again for its logits.
  state.cached = std::min(state.cached, length - 1);

  const std::size_t capacity = state.cache ? model_->capacity(*state.cache) : 0;
  // Counted through a copy, whose release orders our writes after the reads of other holders.
  if (capacity < length || std::shared_ptr(state.cache).use_count() > 2 ||
      !detail::is_resident(state.cache->pages, stream_.context())) {
    // Growing by a half keeps the copying to a few times the cache, and a quarter beyond a prompt
    // holds a usual reply.
    const std::size_t reply = std::max(length / 4, model_->is_for_gpu() ? least_gpu_room : 0);
    const std::size_t room = std::max(length + reply, capacity < length ? capacity * 3 / 2 : 0);
    step.sources.push_back(state.cache);
    state.cache = model_->make_cache(stream_, std::min(room, model_->context_length()),
                                     state.cache.get(), state.cached);
  }
  const auto tokens = std::span(state.tokens).subspan(state.cached);
  const auto taken = tokens.first(std::min(tokens.size(), most_tokens));
  return {state.cache, state.cached, {taken.begin(), taken.end()}, is_long};
}

// Null if no sequence needs one.
std::shared_ptr<Batcher::Step> Batcher::form_step(Deferred& later) {
  auto step = std::make_shared<Step>();
  while (step->parts.empty()) {
    std::vector<SequencePointer> waiting = advance_all(later);
    if (waiting.empty()) return nullptr;
    waiting.resize(std::min({waiting.size(), model_->most_parts(), model_->most_tokens()}));
    const auto prompts = std::ranges::stable_partition(waiting, [](const SequencePointer& each) {
      return each->state.cached + 1 >= each->state.tokens.size();
    });
    const std::size_t decoding = waiting.size() - prompts.size();
    std::size_t room = model_->most_tokens();
    if (decoding != 0) room = std::max(room / shared_chunk_fraction, std::min(decoding + 1, room));
    for (const SequencePointer& sequence : waiting) {
      if (room == 0) break;
      try {
        const TokenState& state = sequence->state;
        StepPart part = take_part(sequence->state, room, *step);
        if (part.position + part.tokens.size() == state.tokens.size()) {
          if (model_->is_for_gpu()) part.order = sequence->queue.front()->order_token(state);
          step->gives_logits = step->gives_logits || !part.order;
        }
        room -= step->parts.emplace_back(std::move(part)).tokens.size();
        step->sequences.push_back(sequence);
        sequence->in_step = sequence->queue.front();
        busy_.splice(busy_.end(), busy_, std::ranges::find(busy_, sequence));
      } catch (...) {
        end(*sequence->queue.front(), Status(std::current_exception()), later);
      }
    }
  }
  return step;
}

// On a GPU one thread submits each step and polls for its end, since a hand-over to another would
// leave the device idle for a good part of a step. On the CPU that thread would take a worker's
// core.
void Batcher::take_steps() {
  for (Run run = begin_step(); run.valid(); run = begin_step()) {
    Results results;
    Status status;
    try {
      results = run.get();
    } catch (...) {
      status = Status(std::current_exception());
    }
    run = {};
    finish_step(results, std::move(status));
  }
}

// Gives the run if the caller is to wait for it, and to finish its step.
Run Batcher::begin_step() {
  Deferred later;
  std::unique_lock lock(mutex_);
  const std::size_t sequences = busy_.size();
  const std::shared_ptr<Step> step = step_ = form_step(later);
  stepping_ = step != nullptr;
  const auto has_order = [](const StepPart& part) { return part.order && part.tokens.size() == 1; };
  // While the same sequences go on generating, their readers are woken once the GPU is at work.
  const bool is_steady =
      step && busy_.size() == sequences && std::ranges::all_of(step->parts, has_order);
  lock.unlock();
  if (!is_steady) run_deferred(later);
  if (!step) return {};

  const auto is_one_token = [](const StepPart& part) { return part.tokens.size() == 1; };
  RunDescriptor descriptor{.name = std::ranges::all_of(step->parts, is_one_token) ? "decode"
                                                                                  : "prompt"};
  if (!model_->is_for_gpu()) {
    descriptor.on_completed = [self = shared_from_this()](const Results& results,
                                                          const Status& status) {
      self->finish_step(results, status);
      self->take_steps();
    };
  }
  Run run;
  try {
    run = model_->run(stream_, step->parts, descriptor);
    update([&](Deferred& /*later*/) {
      if (step_ == step) step->run = run;
    });
  } catch (...) {
    run = {};
    post_to_host(stream_.priority(), [self = shared_from_this(), why = std::current_exception()] {
      self->finish_step({}, Status(why));
      self->take_steps();
    });
  }
  run_deferred(later);
  return model_->is_for_gpu() ? run : Run();
}

void Batcher::finish_step(const Results& results, Status status) {
  Tensor host;
  std::vector<TokenChoice> choices;
  try {
    // A run that is cancelled before it starts ends ahead of the copies in front of it.
    if (!status.ok()) {
      stream_.synchronize();
    } else {
      if (step_->gives_logits) host = results.at("logits").to_host();
      if (model_->is_for_gpu()) choices = StepRunner::choices_of(results);
    }
  } catch (...) {
    if (status.ok()) status = Status(std::current_exception());
  }
  Deferred later;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Step> step = std::move(step_);
  for (std::size_t index = 0; index < step->parts.size(); ++index) {
    Sequence& sequence = *step->sequences[index];
    StepPart& part = step->parts[index];
    part.cache.reset();
    // A request that has ended may have taken its tokens back.
    const RequestPointer request = std::move(sequence.in_step);
    if (!status.ok()) end(*request, status, later);
    if (request->ended) continue;
    TokenState& state = sequence.state;
    state.cached = part.position + part.tokens.size();
    if (state.cached < state.tokens.size()) continue;
    if (part.order) {
      request->choice = choices[index];
      continue;
    }
    const std::size_t width = model_->vocabulary_size();
    state.logits = host.span<float>().subspan(index * width, width);
    state.logits_owner = host;
  }
  step->sequences.clear();
  step->sources.clear();
  lock.unlock();
  run_deferred(later);
}

}  // namespace headrace::generation
