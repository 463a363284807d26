#pragma once

// The calls on a sequence, as entries of its queue. The sequence's `Batcher` guards all of this.

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/timer.hpp"
#include "generation/sampler.hpp"
#include "generation/step_runner.hpp"
#include "headrace/signal.hpp"

namespace headrace::generation {

/// What is to be done once the lock is let go: completing futures and raising signals.
using Deferred = std::vector<std::function<void()>>;

/// What a sequence holds. A copy shares the cache.
struct TokenState {
  std::vector<Token> tokens;
  /// How many of them the cache has. It advances only when a step succeeds.
  std::size_t cached = 0;
  std::shared_ptr<const KvCache> cache;
  bool is_long = false;  ///< As `StepPart::is_long`, of the cache's keys.
  /// Those after the last token, or empty, and the host tensor that they lie in.
  std::span<const float> logits;
  Tensor logits_owner;
  /// Why the last append or rewind was refused, if that was too late to throw at the call. The next
  /// request for logits fails with it, since those are not the logits that its caller meant.
  Status refusal;

  void append(std::span<const Token> more);
  void truncate(std::size_t length);
};

/// A stream's arrival at some requests that were submitted to it with nothing in between.
struct Turn {
  Stream stream;
  std::uint64_t submitted = 0;  ///< What the stream had been given after the last of them.
  std::optional<Status> arrival = {};
};

class Request {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  virtual ~Request() = default;

  /// Throws if it is wrong for a sequence of `length` tokens, or unless `exact` for any longer one.
  virtual void check(std::size_t /*length*/, bool /*exact*/) const {}
  /// The sequence's length once it has been applied.
  virtual std::size_t length_after(std::size_t length) const { return length; }
  /// Whether it may still add tokens after that.
  virtual bool is_open_ended() const { return false; }

  virtual bool can_apply() const { return true; }
  /// Its effect on the tokens. That takes place even if its computation fails, or never starts.
  virtual void apply(TokenState& /*state*/, Deferred& /*later*/) {}
  virtual void take_back(TokenState& /*state*/) {}
  /// Whether it cannot end before it has been given the sequence's logits.
  virtual bool needs_logits() const { return false; }
  virtual void take_logits(TokenState& /*state*/, Deferred& /*later*/) {}
  /// If a GPU may choose its next token, so that it needs no logits: how.
  virtual std::optional<TokenOrder> order_token(const TokenState& /*state*/) { return {}; }
  virtual void take_choice(TokenChoice /*choice*/, TokenState& /*state*/, Deferred& /*later*/) {}
  /// Called once, to tell the caller.
  virtual void report(const Status& /*status*/, Deferred& /*later*/) {}

  const std::string label;
  const Deadline deadline;
  const Signal done;  ///< The stream waits for it.
  std::shared_ptr<Turn> turn;
  Timer timer;
  std::optional<TokenChoice> choice;  ///< The answer to its order, until it takes that.
  bool applied = false, ended = false;

 protected:
  explicit Request(std::string name, Deadline due = {})
      : label(std::move(name)), deadline(due), done(label) {}
};

/// A request whose result is a future.
template <class T>
class PromisedRequest : public Request {
 public:
  void report(const Status& status, Deferred& later) final {
    later.emplace_back([promise = promise, status, result = std::move(result_)]() mutable {
      if (!status.ok()) {
        promise.set_exception(status.exception());
      } else if constexpr (std::is_void_v<T>) {
        static_cast<void>(result);
        promise.set_value();
      } else {
        promise.set_value(std::move(result));
      }
    });
  }

  const Promise<T> promise;

 protected:
  using Request::Request;

  std::conditional_t<std::is_void_v<T>, bool, T> result_{};
};

class AppendRequest final : public PromisedRequest<void> {
 public:
  AppendRequest(const StepRunner& model, std::span<const Token> tokens, Deadline due);

  void check(std::size_t length, bool exact) const override;
  std::size_t length_after(std::size_t length) const override { return length + tokens_.size(); }
  void apply(TokenState& state, Deferred& later) override;
  void take_back(TokenState& state) override { state.truncate(start_); }
  bool needs_logits() const override { return !tokens_.empty(); }
  void take_logits(TokenState& /*state*/, Deferred& /*later*/) override { tokens_ = {}; }

 private:
  std::size_t context_length_, start_ = 0;
  std::vector<Token> tokens_;
};

class RewindRequest final : public PromisedRequest<void> {
 public:
  explicit RewindRequest(std::size_t length) : PromisedRequest("the rewind"), length_(length) {}

  void check(std::size_t length, bool exact) const override;
  std::size_t length_after(std::size_t /*length*/) const override { return length_; }
  void apply(TokenState& state, Deferred& later) override;

 private:
  std::size_t length_;
};

class TokensRequest final : public PromisedRequest<std::vector<Token>> {
 public:
  TokensRequest() : PromisedRequest("the reading of tokens") {}

  void apply(TokenState& state, Deferred& /*later*/) override { result_ = state.tokens; }
};

class LogitsRequest final : public PromisedRequest<std::vector<float>> {
 public:
  LogitsRequest() : PromisedRequest("the reading of logits") {}

  void check(std::size_t length, bool exact) const override;
  void apply(TokenState& state, Deferred& later) override;
  bool needs_logits() const override { return result_.empty(); }
  void take_logits(TokenState& state, Deferred& /*later*/) override {
    result_.assign(state.logits.begin(), state.logits.end());
  }
};

/// Hands what a sequence holds to a function, outside the lock.
class CopyRequest final : public Request {
 public:
  explicit CopyRequest(std::function<void(const TokenState&)> deliver)
      : Request("the copy"), deliver_(std::move(deliver)) {}

  void apply(TokenState& state, Deferred& later) override {
    later.emplace_back([deliver = std::move(deliver_), state] { deliver(state); });
  }

 private:
  std::function<void(const TokenState&)> deliver_;
};

/// The first request of a copy, which waits for the original's `CopyRequest`.
class AdoptRequest final : public Request {
 public:
  AdoptRequest() : Request("the copy") {}

  std::size_t length_after(std::size_t /*length*/) const override {
    return original ? original->tokens.size() : least_length;
  }
  bool is_open_ended() const override { return !original && may_be_longer; }
  bool can_apply() const override { return original.has_value(); }
  void apply(TokenState& state, Deferred& /*later*/) override { state = std::move(*original); }

  std::optional<TokenState> original;
  std::size_t least_length = 0;
  bool may_be_longer = false;
};

class GenerateRequest final : public Request {
 public:
  using TokenPromise = Promise<std::optional<Token>>;

  GenerateRequest(const StepRunner& model, std::span<const Token> end_tokens,
                  const GenerationOptions& options);

  void check(std::size_t length, bool exact) const override;
  bool is_open_ended() const override { return !ended; }
  void apply(TokenState& state, Deferred& later) override;
  void take_back(TokenState& state) override;
  bool needs_logits() const override { return left_ > 0; }
  void take_logits(TokenState& state, Deferred& later) override;
  std::optional<TokenOrder> order_token(const TokenState& state) override {
    return sampler_->order(state.tokens);
  }
  void take_choice(TokenChoice chosen, TokenState& state, Deferred& later) override;
  void report(const Status& status, Deferred& later) override;

  /// The promise gets the next token that no other has been given.
  void read(TokenPromise promise, Deferred& later);
  bool has_unread() const { return !unread_.empty(); }

 private:
  void add_token(Token token, TokenState& state, Deferred& later);
  void serve_readers(Deferred& later);

  std::size_t context_length_, left_;
  std::vector<Token> stop_tokens_;
  std::optional<Sampler> sampler_;
  std::deque<Token> unread_;
  std::deque<TokenPromise> readers_;
  std::optional<Status> outcome_;
};

}  // namespace headrace::generation
