#include "headrace/language_model.hpp"

#include "generation/batcher.hpp"

namespace headrace::generation {

class ModelState {
 public:
  ModelState(const ModelFolder& folder, Context where, const LanguageModelOptions& options)
      : context(std::move(where)),
        runner(std::make_shared<StepRunner>(folder, context, options)),
        end_tokens(folder.end_tokens) {}

  std::shared_ptr<Batcher> batcher_for(const Stream& stream) {
    runner->check_device(stream.context());
    const std::lock_guard lock(mutex_);
    std::erase_if(batchers_, std::mem_fn(&std::weak_ptr<Batcher>::expired));
    for (const std::weak_ptr<Batcher>& each : batchers_) {
      if (auto batcher = each.lock(); batcher && batcher->serves(stream)) return batcher;
    }
    auto batcher = std::make_shared<Batcher>(runner, stream);
    batchers_.push_back(batcher);
    return batcher;
  }

  const Context context;
  const std::shared_ptr<const StepRunner> runner;
  const std::vector<Token> end_tokens;

 private:
  Mutex mutex_;  // Guards `batchers_`.
  std::vector<std::weak_ptr<Batcher>> batchers_;
};

namespace {

// It holds neither, so that a future keeps no cache alive.
std::function<void()> canceller(const std::shared_ptr<Sequence>& sequence,
                                const std::shared_ptr<Request>& request) {
  return [weak_sequence = std::weak_ptr(sequence), weak_request = std::weak_ptr(request)] {
    const std::shared_ptr<Sequence> owner = weak_sequence.lock();
    const std::shared_ptr<Request> pending = weak_request.lock();
    if (owner && pending) owner->batcher->cancel(*owner, pending);
  };
}

template <class Kind, class... Arguments>
auto submit_promised(const std::shared_ptr<Sequence>& sequence, const Arguments&... arguments) {
  const auto request = std::make_shared<Kind>(arguments...);
  request->promise.on_cancel(canceller(sequence, request));
  sequence->batcher->submit(sequence, request);
  return request->promise.future();
}

}  // namespace
}  // namespace headrace::generation

namespace headrace {

Future<std::optional<std::int64_t>> Generation::next() const {
  const generation::GenerateRequest::TokenPromise promise;
  promise.on_cancel(generation::canceller(sequence_, request_));
  sequence_->batcher->update([&](generation::Deferred& later) { request_->read(promise, later); });
  return promise.future();
}

void Generation::cancel() const { sequence_->batcher->cancel(*sequence_, request_); }

TokenSequence::TokenSequence(std::shared_ptr<generation::ModelState> model, const Stream& stream)
    : model_(std::move(model)),
      sequence_(std::make_shared<generation::Sequence>(
          generation::Sequence{model_->batcher_for(stream), stream})) {}

const Stream& TokenSequence::stream() const { return sequence_->stream; }

std::size_t TokenSequence::length() const { return sequence_->batcher->length(*sequence_).tokens; }

Future<void> TokenSequence::append(std::span<const std::int64_t> tokens,
                                   const AppendOptions& options) const {
  return generation::submit_promised<generation::AppendRequest>(sequence_, *model_->runner, tokens,
                                                                options.deadline);
}

Generation TokenSequence::generate(const GenerationOptions& options) const {
  auto request =
      std::make_shared<generation::GenerateRequest>(*model_->runner, model_->end_tokens, options);
  sequence_->batcher->submit(sequence_, request);
  return {sequence_, std::move(request)};
}

Future<void> TokenSequence::rewind(std::size_t length) const {
  return generation::submit_promised<generation::RewindRequest>(sequence_, length);
}

Future<std::vector<std::int64_t>> TokenSequence::tokens() const {
  return generation::submit_promised<generation::TokensRequest>(sequence_);
}

Future<std::vector<float>> TokenSequence::logits() const {
  return generation::submit_promised<generation::LogitsRequest>(sequence_);
}

TokenSequence TokenSequence::copy(const Stream& stream) const {
  using namespace generation;
  TokenSequence made(model_, stream);
  const std::shared_ptr<Batcher>& batcher = made.sequence_->batcher;
  const auto adoption = std::make_shared<AdoptRequest>();
  const auto deliver = [batcher, adoption](const TokenState& state) {
    batcher->update([&](Deferred& /*later*/) { adoption->original = state; });
  };
  const Batcher::Length length =
      sequence_->batcher->submit(sequence_, std::make_shared<CopyRequest>(deliver));
  adoption->least_length = length.tokens;
  adoption->may_be_longer = !length.exact;
  batcher->submit(made.sequence_, adoption);
  return made;
}

const Context& LanguageModel::context() const { return state_->context; }
std::size_t LanguageModel::context_length() const { return state_->runner->context_length(); }
std::size_t LanguageModel::vocabulary_size() const { return state_->runner->vocabulary_size(); }
const std::vector<std::int64_t>& LanguageModel::end_tokens() const { return state_->end_tokens; }

std::size_t LanguageModel::cache_bytes_per_token() const {
  return state_->runner->rules().page_bytes / kv_cache::page_keys;
}

std::size_t LanguageModel::cached_plans() const { return state_->runner->cached_plans(); }

TokenSequence LanguageModel::create_sequence() const {
  return create_sequence(context().create_stream({.non_blocking = true}));
}

LanguageModel load_language_model(const std::filesystem::path& path, const Context& context,
                                  const LanguageModelOptions& options) {
  return LanguageModel(std::make_shared<generation::ModelState>(generation::read_model_folder(path),
                                                                context, options));
}

}  // namespace headrace
