#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "headrace/language_model.hpp"
#include "kernels/cpu/token_chooser.hpp"

namespace headrace::generation {

/// What a GPU needs to choose one token of a generation.
struct TokenOrder {
  TokenRule rule;
  std::vector<std::uint32_t> seen;  ///< A bit for each token to be penalised. It may end early.
};

/// The options and the random numbers of one generation. Each token is either chosen here, or
/// ordered from a GPU, and takes the same number both ways.
class Sampler {
 public:
  /// Throws for an option that is out of range.
  explicit Sampler(const GenerationOptions& options);

  /// `earlier` are the sequence's tokens. Throws if a logit is NaN or none is finite.
  std::int64_t choose(std::span<const float> logits, std::span<const std::int64_t> earlier);

  /// `earlier` must have only grown since the last order.
  TokenOrder order(std::span<const std::int64_t> earlier);
  /// The token of a choice for that position. It throws as `choose` does.
  static std::int64_t accept(const TokenChoice& choice, std::size_t position);

 private:
  const TokenRule& next_rule();
  std::span<const float> penalized(std::span<const float> logits,
                                   std::span<const std::int64_t> earlier);

  TokenRule rule_;
  std::mt19937_64 random_;
  std::vector<std::uint32_t> seen_;
  std::size_t seen_length_ = 0;  // How many of the sequence's tokens `seen_` has.
  // Members only so that each token reuses their memory.
  std::vector<float> changed_;
  kernels::cpu::TokenChooser chooser_;
};

}  // namespace headrace::generation
