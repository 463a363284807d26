#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token_choice.hpp"

namespace headrace::kernels::cpu {

/// Chooses a token from one row of logits. It keeps nothing between two choices but its memory.
class TokenChooser {
 public:
  /// The logits have been penalised already.
  TokenChoice choose(std::span<const float> logits, const TokenRule& rule);

 private:
  struct Candidate {
    float weight = 0;
    std::int32_t token = 0;
  };

  void keep_likeliest(std::span<const float> logits, float top, const TokenRule& rule);
  void keep_nucleus(float top_p);
  double total_weight() const;

  std::vector<float> weights_;
  std::vector<Candidate> candidates_;
};

}  // namespace headrace::kernels::cpu
