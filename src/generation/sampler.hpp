#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "headrace/language_model.hpp"

namespace headrace::generation {

/// Chooses each token of one generation, on the host.
class Sampler {
 public:
  /// Throws for an option that is out of range.
  explicit Sampler(const GenerationOptions& options);

  /// `earlier` are the sequence's tokens. Throws if a logit is NaN or none is finite.
  std::int64_t choose(std::span<const float> logits, std::span<const std::int64_t> earlier);

 private:
  struct Candidate {
    float weight = 0;
    std::int32_t token = 0;
  };

  std::span<const float> penalized(std::span<const float> logits,
                                   std::span<const std::int64_t> earlier);
  void keep_likeliest(std::span<const float> logits, float top);
  void keep_nucleus();
  double total_weight() const;

  float temperature_, top_p_, min_p_, penalty_;
  std::size_t top_k_;
  std::mt19937_64 random_;
  // Kept for their memory.
  std::vector<float> changed_, weights_;
  std::vector<Candidate> candidates_;
};

}  // namespace headrace::generation
