#include "generation/sampler.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace headrace::generation {

Sampler::Sampler(const GenerationOptions& options)
    : rule_{.temperature = options.temperature,
            .top_p = options.top_p,
            .min_p = options.min_p,
            .penalty = options.repetition_penalty,
            .top_k = static_cast<std::int32_t>(std::min<std::size_t>(options.top_k, INT32_MAX))},
      random_(options.seed ? *options.seed : std::random_device()()) {
  if (!(rule_.temperature >= 0) || std::isinf(rule_.temperature))
    reject("temperature must be 0 or a finite number above it, but is {}", rule_.temperature);
  if (std::isnan(rule_.top_p) || rule_.top_p <= 0 || rule_.top_p > 1)
    reject("top_p must be above 0 and at most 1, but is {}", rule_.top_p);
  if (std::isnan(rule_.min_p) || rule_.min_p < 0 || rule_.min_p > 1)
    reject("min_p must be from 0 to 1, but is {}", rule_.min_p);
  if (!(rule_.penalty > 0) || std::isinf(rule_.penalty))
    reject("repetition_penalty must be a finite number above 0, but is {}", rule_.penalty);
}

std::int64_t Sampler::choose(std::span<const float> logits, std::span<const std::int64_t> earlier) {
  if (rule_.penalty != 1) logits = penalized(logits, earlier);
  return accept(chooser_.choose(logits, next_rule()), earlier.size());
}

TokenOrder Sampler::order(std::span<const std::int64_t> earlier) {
  for (; rule_.penalty != 1 && seen_length_ < earlier.size(); ++seen_length_) {
    const auto token = static_cast<std::size_t>(earlier[seen_length_]);
    if (token / 32 >= seen_.size()) seen_.resize(token / 32 + 1);
    seen_[token / 32] |= std::uint32_t{1} << token % 32;
  }
  return {next_rule(), seen_};
}

std::int64_t Sampler::accept(const TokenChoice& choice, std::size_t position) {
  if (!std::isfinite(choice.largest))
    reject("cannot choose token {}: the model's largest logit is {}", position, choice.largest);
  return choice.token;
}

const TokenRule& Sampler::next_rule() {
  rule_.random = random_();
  return rule_;
}

// A token that came several times is still penalised once.
std::span<const float> Sampler::penalized(std::span<const float> logits,
                                          std::span<const std::int64_t> earlier) {
  changed_.assign(logits.begin(), logits.end());
  for (const std::int64_t token : earlier) changed_[token] = penalize(logits[token], rule_.penalty);
  return changed_;
}

}  // namespace headrace::generation
