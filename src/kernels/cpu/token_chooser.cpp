#include "kernels/cpu/token_chooser.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

float largest_logit(std::span<const float> logits) {
  return static_cast<float>(
      row_routines().reduce_row(ReduceOp::max, logits.data(), std::ssize(logits)));
}

std::int32_t first_equal(std::span<const float> logits, float value) {
  constexpr std::size_t piece = 512;  // Vectors find the piece, and a plain loop the place in it.
  std::size_t first = 0;
  while (first + piece < logits.size() && largest_logit(logits.subspan(first, piece)) != value)
    first += piece;
  return static_cast<std::int32_t>(std::ranges::find(logits.subspan(first), value) -
                                   logits.begin());
}

TokenChoice choose_in_row(Index vocabulary, Index row, void* const* operands) {
  using Problem = TokenChoiceProblem;
  TokenRule rule;
  std::memcpy(&rule, static_cast<const std::byte*>(operands[Problem::rules]) + row * sizeof rule,
              sizeof rule);
  const float* const first =
      static_cast<const float*>(operands[Problem::logits]) + row * vocabulary;
  std::vector<float> logits(first, first + vocabulary);
  if (const auto* seen = static_cast<const std::uint32_t*>(operands[Problem::seen])) {
    seen += row * token_set_words(vocabulary);
    for (Index token = 0; token < vocabulary; ++token) {
      if ((seen[token / 32] >> token % 32 & 1) != 0)
        logits[token] = penalize(logits[token], rule.penalty);
    }
  }
  return TokenChooser().choose(logits, rule);
}

}  // namespace

TokenChoice TokenChooser::choose(std::span<const float> logits, const TokenRule& rule) {
  const float top = largest_logit(logits);
  if (!std::isfinite(top)) return {0, top};
  if (rule.temperature == 0) return {first_equal(logits, top), top};

  keep_likeliest(logits, top, rule);
  if (rule.top_p < 1) keep_nucleus(rule.top_p);
  std::erase_if(candidates_, [&](const Candidate& each) { return each.weight < rule.min_p; });
  // The standard's distributions differ between libraries, and a seed must not.
  double rest = static_cast<double>(rule.random >> 11) * 0x1p-53 * total_weight();
  for (const auto [weight, token] : candidates_) {
    rest -= weight;
    if (rest < 0) return {token, top};
  }
  return {candidates_.back().token, top};
}

// The likeliest token's weight is 1.
void TokenChooser::keep_likeliest(std::span<const float> logits, float top, const TokenRule& rule) {
  const float temperature = rule.temperature;
  const auto top_k = static_cast<std::size_t>(rule.top_k);
  weights_.resize(logits.size());
  std::ranges::transform(logits, weights_.begin(),
                         [&](float logit) { return (logit - top) / temperature; });
  float least = -HUGE_VALF;
  if (top_k != 0 && top_k < logits.size()) {
    std::vector<float> best(top_k);
    std::ranges::partial_sort_copy(logits, best, std::greater());
    least = best.back();
  }
  const LoopInput exponents{weights_.data()};
  element_routines().find_loop(ScalarOp::exp)(&exponents, weights_.data(), std::ssize(weights_));
  candidates_.clear();
  std::size_t ties = top_k == 0 ? logits.size()
                                : top_k - std::ranges::count_if(
                                              logits, [&](float logit) { return logit > least; });
  for (std::size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] < least || weights_[token] == 0) continue;
    if (logits[token] == least && ties == 0) continue;
    if (logits[token] == least) --ties;
    candidates_.push_back({weights_[token], static_cast<std::int32_t>(token)});
  }
}

void TokenChooser::keep_nucleus(float top_p) {
  const double total = total_weight();
  // All the tokens under this weigh less together than what is to be dropped, so need no sorting.
  const double slight = (1 - top_p) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_,
                [&](const Candidate& each) { return each.weight < std::min(slight, 1.0); });
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::weight);
  std::size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < top_p * total; ++kept)
    sum += candidates_[kept].weight;
  candidates_.resize(kept);
}

double TokenChooser::total_weight() const {
  double total = 0;
  for (const Candidate& each : candidates_) total += each.weight;
  return total;
}

// It stands in for a GPU's kernel. A model on the CPU chooses its tokens outside its steps.
KernelPointer make_kernel(const TokenChoiceProblem& problem, std::size_t /*workers*/) {
  return make_loop("token choice", problem.rows, problem.rows,
                   [vocabulary = problem.vocabulary](Range rows, void* const* operands) {
                     auto* const choices =
                         static_cast<TokenChoice*>(operands[TokenChoiceProblem::choices]);
                     for (Index row = rows.first; row < rows.end(); ++row)
                       choices[row] = choose_in_row(vocabulary, row, operands);
                   });
}

}  // namespace headrace::kernels::cpu
