#include "generation/request.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace headrace::generation {
namespace {

bool is_out_of_range(const StepRunner& model, Token token) {
  return token < 0 || std::cmp_greater_equal(token, model.vocabulary_size());
}

void check_token(const StepRunner& model, Token token, std::string_view what) {
  if (is_out_of_range(model, token)) {
    reject("{} is {}, which is out of range: the model's token ids are 0 to {}", what, token,
           model.vocabulary_size() - 1);
  }
}

void check_not_empty(std::size_t length, bool exact) {
  if (exact && length == 0) reject("the sequence is empty; append a prompt first");
}

// For a request that changes the tokens.
void check_or_note_refusal(const Request& request, TokenState& state) {
  try {
    request.check(state.tokens.size(), true);
    state.refusal = {};
  } catch (const Error&) {
    state.refusal = Status(std::current_exception());
    throw;
  }
}

// For a request that reads the logits.
void check_with_refusal(const Request& request, TokenState& state) {
  std::exchange(state.refusal, {}).throw_if_failed();
  request.check(state.tokens.size(), true);
}

}  // namespace

void TokenState::append(std::span<const Token> more) {
  if (more.empty()) return;
  tokens.insert(tokens.end(), more.begin(), more.end());
  logits = {};
  logits_owner = {};
}

void TokenState::truncate(std::size_t length) {
  if (length == tokens.size()) return;
  tokens.resize(length);
  cached = std::min(cached, length);
  logits = {};
  logits_owner = {};
}

AppendRequest::AppendRequest(const StepRunner& model, std::span<const Token> tokens, Deadline due)
    : PromisedRequest("the prompt", due),
      context_length_(model.context_length()),
      tokens_(tokens.begin(), tokens.end()) {
  const auto wrong =
      std::ranges::find_if(tokens, [&](Token token) { return is_out_of_range(model, token); });
  if (wrong != tokens.end())
    check_token(model, *wrong, fmt::format("token {} of the prompt", wrong - tokens.begin()));
}

void AppendRequest::check(std::size_t length, bool /*exact*/) const {
  if (length + tokens_.size() <= context_length_) return;
  reject("appending {} tokens to {} makes {}, which is past the model's context length of {}",
         tokens_.size(), length, length + tokens_.size(), context_length_);
}

void AppendRequest::apply(TokenState& state, Deferred& /*later*/) {
  start_ = state.tokens.size();
  check_or_note_refusal(*this, state);
  state.append(tokens_);
}

void RewindRequest::check(std::size_t length, bool exact) const {
  if (exact && length_ > length)
    reject("cannot rewind to {} tokens: the sequence has {}", length_, length);
}

void RewindRequest::apply(TokenState& state, Deferred& /*later*/) {
  check_or_note_refusal(*this, state);
  state.truncate(length_);
}

void LogitsRequest::check(std::size_t length, bool exact) const { check_not_empty(length, exact); }

void LogitsRequest::apply(TokenState& state, Deferred& /*later*/) {
  check_with_refusal(*this, state);
}

GenerateRequest::GenerateRequest(const StepRunner& model, std::span<const Token> end_tokens,
                                 const GenerationOptions& options)
    : Request("the generation", options.deadline),
      context_length_(model.context_length()),
      left_(options.max_tokens),
      sampler_(options) {
  for (const Token token : options.stop_tokens) {
    if (token == GenerationOptions::model_end) {
      stop_tokens_.insert(stop_tokens_.end(), end_tokens.begin(), end_tokens.end());
    } else {
      check_token(model, token, "a stop token");
      stop_tokens_.push_back(token);
    }
  }
}

void GenerateRequest::check(std::size_t length, bool exact) const {
  check_not_empty(length, exact);
  if (left_ > 0 && length >= context_length_) {
    reject("another token would make {}, which is past the model's context length of {}",
           length + 1, context_length_);
  }
}

void GenerateRequest::apply(TokenState& state, Deferred& /*later*/) {
  if (!ended) check_with_refusal(*this, state);
}

void GenerateRequest::take_back(TokenState& state) {
  state.truncate(state.tokens.size() - unread_.size());
  unread_.clear();
}

void GenerateRequest::take_logits(TokenState& state, Deferred& later) {
  add_token(sampler_->choose(state.logits, state.tokens), state, later);
}

void GenerateRequest::take_choice(TokenChoice chosen, TokenState& state, Deferred& later) {
  add_token(Sampler::accept(chosen, state.tokens.size()), state, later);
}

void GenerateRequest::add_token(Token token, TokenState& state, Deferred& later) {
  state.append({&token, 1});
  unread_.push_back(token);
  serve_readers(later);
  left_ = std::ranges::count(stop_tokens_, token) != 0 ? 0 : left_ - 1;
  check(state.tokens.size(), true);
}

void GenerateRequest::report(const Status& status, Deferred& later) {
  outcome_ = status;
  sampler_.reset();
  serve_readers(later);
}

void GenerateRequest::read(TokenPromise promise, Deferred& later) {
  readers_.push_back(std::move(promise));
  serve_readers(later);
}

void GenerateRequest::serve_readers(Deferred& later) {
  for (; !readers_.empty() && (!unread_.empty() || outcome_); readers_.pop_front()) {
    const std::optional<Token> token = has_unread() ? std::optional(unread_.front()) : std::nullopt;
    later.emplace_back([reader = readers_.front(), token, status = token ? Status() : *outcome_] {
      status.ok() ? reader.set_value(token) : reader.set_exception(status.exception());
    });
    if (token) unread_.pop_front();
  }
}

}  // namespace headrace::generation
