#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "executor/compiled_graph.hpp"
#include "generation/loading/step_program.hpp"
#include "generation/sampler.hpp"

namespace headrace::generation {

using Token = std::int64_t;

/// The memory of one sequence's keys and values.
struct KvCache {
  Buffer pages;
  Tensor start;  ///< Its first byte, as a step is fed it.
};

/// One sequence's share of a step: some of its tokens, of which the last gets logits.
struct StepPart {
  std::shared_ptr<const KvCache> cache;
  std::size_t position = 0;  ///< Of the first token.
  std::vector<Token> tokens;
  bool is_long = false;  ///< Whether the sequence is past `StepRules::short_length`.
  /// If the step is to choose the next token, which then comes back in place of the logits.
  std::optional<TokenOrder> order = {};
};

/// A compiled decoder. It is immutable.
class StepRunner {
 public:
  StepRunner(const ModelFolder& folder, const Context& context,
             const LanguageModelOptions& options);

  const StepRules& rules() const { return rules_; }
  std::size_t context_length() const { return rules_.context_length; }
  std::size_t vocabulary_size() const { return vocabulary_size_; }
  std::size_t most_tokens() const { return most_tokens_; }
  std::size_t most_parts() const { return rules_.mixes_rows ? 1 : kv_cache::most_sequences; }
  std::size_t cached_plans() const { return graph_->plans->size(); }
  /// Whether a part may have an order.
  bool is_for_gpu() const { return is_for_gpu_; }
  /// Throws if the model was compiled for another sort of device.
  void check_device(const Context& context) const { detail::plan_target(*graph_, context); }

  /// A cache with room for `length` tokens, to which the stream copies the first `kept` of `old`.
  std::shared_ptr<const KvCache> make_cache(const Stream& stream, std::size_t length,
                                            const KvCache* old, std::size_t kept) const;
  std::size_t capacity(const KvCache& cache) const {
    return cache.pages.size() / rules_.page_bytes * kv_cache::page_keys;
  }

  /// Queues a step. Row i of each result is for part i, and more rows may follow. On a GPU the
  /// first result is the choices, on the host. The last is the logits, unless all parts have
  /// orders.
  Run run(const Stream& stream, std::span<const StepPart> parts,
          const RunDescriptor& descriptor) const;
  static std::vector<TokenChoice> choices_of(const Results& results);

 private:
  std::size_t padded(std::size_t rows) const;
  std::array<Tensor, 3> choice_feeds(std::span<const StepPart> parts, std::size_t wanted) const;

  const bool is_for_gpu_;
  StepRules rules_;
  std::shared_ptr<const detail::CompiledGraph> graph_;
  std::size_t most_tokens_ = 1, vocabulary_size_ = 0;
};

}  // namespace headrace::generation
