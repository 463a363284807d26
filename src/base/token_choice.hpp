#pragma once

// What the choice of a language model's next token takes and gives, on the host and on a GPU.

#include <cstdint>

namespace headrace {

/// The options of `GenerationOptions` that choose one token. A GPU reads it as 8 words.
struct TokenRule {
  std::uint64_t random = 0;  ///< Uniform bits, read as a fraction under 1.
  float temperature = 0, top_p = 1, min_p = 0, penalty = 1;
  std::int32_t top_k = 0;
  std::int32_t unused = 0;
};

struct TokenChoice {
  std::int32_t token = 0;
  /// Among the penalised logits, or NaN if any is. Unless it is finite, `token` means nothing.
  float largest = 0;
};

constexpr float penalize(float logit, float penalty) {
  return logit > 0 ? logit / penalty : logit * penalty;
}

/// How many 32-bit words hold a bit for each token.
constexpr std::int64_t token_set_words(std::int64_t vocabulary) { return (vocabulary + 31) / 32; }

}  // namespace headrace
