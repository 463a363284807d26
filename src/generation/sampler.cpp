#include "generation/sampler.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "kernels/cpu/simd/routines.hpp"

namespace headrace::generation {
namespace {

float largest_of(std::span<const float> logits) {
  return static_cast<float>(
      kernels::cpu::row_routines().reduce_row(ReduceOp::max, logits.data(), std::ssize(logits)));
}

std::int64_t first_equal(std::span<const float> logits, float value) {
  constexpr std::size_t piece = 512;  // Vectors find the piece, and a plain loop the place in it.
  std::size_t first = 0;
  while (first + piece < logits.size() && largest_of(logits.subspan(first, piece)) != value)
    first += piece;
  return std::ranges::find(logits.subspan(first), value) - logits.begin();
}

}  // namespace

Sampler::Sampler(const GenerationOptions& options)
    : temperature_(options.temperature),
      top_p_(options.top_p),
      min_p_(options.min_p),
      penalty_(options.repetition_penalty),
      top_k_(options.top_k),
      random_(options.seed ? *options.seed : std::random_device()()) {
  if (!(temperature_ >= 0) || std::isinf(temperature_))
    reject("temperature must be 0 or a finite number above it, but is {}", temperature_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1)
    reject("top_p must be above 0 and at most 1, but is {}", top_p_);
  if (std::isnan(min_p_) || min_p_ < 0 || min_p_ > 1)
    reject("min_p must be from 0 to 1, but is {}", min_p_);
  if (!(penalty_ > 0) || std::isinf(penalty_))
    reject("repetition_penalty must be a finite number above 0, but is {}", penalty_);
}

std::int64_t Sampler::choose(std::span<const float> logits, std::span<const std::int64_t> earlier) {
  if (penalty_ != 1) logits = penalized(logits, earlier);
  const float top = largest_of(logits);
  if (!std::isfinite(top))
    reject("cannot choose token {}: the model's largest logit is {}", earlier.size(), top);
  if (temperature_ == 0) return first_equal(logits, top);

  keep_likeliest(logits, top);
  if (top_p_ < 1) keep_nucleus();
  std::erase_if(candidates_, [&](const Candidate& each) { return each.weight < min_p_; });
  // The standard's distributions differ between libraries, and a seed must not.
  double rest = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight();
  for (const auto [weight, token] : candidates_) {
    rest -= weight;
    if (rest < 0) return token;
  }
  return candidates_.back().token;
}

// A token that came several times is still penalised once.
std::span<const float> Sampler::penalized(std::span<const float> logits,
                                          std::span<const std::int64_t> earlier) {
  changed_.assign(logits.begin(), logits.end());
  for (const std::int64_t token : earlier)
    changed_[token] = logits[token] > 0 ? logits[token] / penalty_ : logits[token] * penalty_;
  return changed_;
}

// The likeliest token's weight is 1.
void Sampler::keep_likeliest(std::span<const float> logits, float top) {
  weights_.resize(logits.size());
  std::ranges::transform(logits, weights_.begin(),
                         [&](float logit) { return (logit - top) / temperature_; });
  float least = -HUGE_VALF;
  if (top_k_ != 0 && top_k_ < logits.size()) {
    std::vector<float> best(top_k_);
    std::ranges::partial_sort_copy(logits, best, std::greater());
    least = best.back();
  }
  const kernels::cpu::LoopInput exponents{weights_.data()};
  kernels::cpu::element_routines().find_loop(ScalarOp::exp)(&exponents, weights_.data(),
                                                            std::ssize(weights_));
  candidates_.clear();
  std::size_t ties = top_k_ == 0 ? logits.size()
                                 : top_k_ - std::ranges::count_if(
                                                logits, [&](float logit) { return logit > least; });
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] < least || weights_[token] == 0) continue;
    if (logits[token] == least && ties == 0) continue;
    if (logits[token] == least) --ties;
    candidates_.push_back({weights_[token], static_cast<std::int32_t>(token)});
  }
}

void Sampler::keep_nucleus() {
  const double total = total_weight();
  // All the tokens under this weigh less together than what is to be dropped, so need no sorting.
  const double slight = (1 - top_p_) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_,
                [&](const Candidate& each) { return each.weight < std::min(slight, 1.0); });
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::weight);
  std::size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < top_p_ * total; ++kept)
    sum += candidates_[kept].weight;
  candidates_.resize(kept);
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& each : candidates_) total += each.weight;
  return total;
}

}  // namespace headrace::generation
