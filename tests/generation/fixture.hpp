#pragma once

#include "headrace/headrace.hpp"
#include "io/tiny_decoder.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/test_device.hpp"

namespace headrace::test {

using Tokens = std::vector<std::int64_t>;

inline Tokens seeded_tokens(std::size_t count, unsigned seed = 0) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (std::int64_t& token : tokens) token = random() % TinyDecoder::vocabulary;
  return tokens;
}

inline Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tokens read_all(const Generation& reply) {
  Tokens tokens;
  while (const std::optional<std::int64_t> token = reply.next().get()) tokens.push_back(*token);
  return tokens;
}

class LanguageModelTest : public ::testing::Test {
 protected:
  /// The last position's logits, from one run of the file as it is written, on the CPU.
  Tensor expected_logits(const Tokens& tokens) const {
    const Shape shape{1, tokens.size()};
    Feeds feeds{{"input_ids", longs(tokens, shape)},
                {"attention_mask", longs(Tokens(tokens.size(), 1), shape)}};
    for (const char* past : {"past_key0", "past_value0", "past_key1", "past_value1"})
      feeds[past] = Tensor::zeros(DType::f32, {1, TinyDecoder::key_heads, 0, TinyDecoder::depth});
    const std::vector<float> all = plain.run(feeds).at("logits").to_vector<float>();
    return floats({all.end() - TinyDecoder::vocabulary, all.end()});
  }

  /// Whether the sequence has these tokens, and their logits.
  ::testing::AssertionResult holds_tokens(const TokenSequence& sequence, const Tokens& tokens,
                                          double tolerance = 1e-4) const {
    if (sequence.tokens().get() != tokens || sequence.length() != tokens.size()) {
      return ::testing::AssertionFailure()
             << "it has " << ::testing::PrintToString(sequence.tokens().get());
    }
    return agrees(floats(sequence.logits().get()), expected_logits(tokens), tolerance);
  }

  TokenSequence prompted(const Tokens& tokens) const {
    const TokenSequence sequence = model.create_sequence(stream);
    sequence.append(tokens).get();
    return sequence;
  }

  static GenerationOptions exactly(std::size_t count) {
    return {.max_tokens = count, .stop_tokens = {}};
  }

  /// How many runs of that name the monitor has seen succeed.
  static std::size_t steps_named(Monitor& monitor, const std::string& name) {
    for (const RunReport& runs : monitor.analyze().runs_by_name) {
      if (runs.name == name) return runs.counts.succeeded;
    }
    return 0;
  }

  const ScratchFolder folder;
  const TinyDecoder files{folder};
  const Executable plain = load_onnx(folder / "model.onnx").compile(Context("cpu"));
  const Context context{test_device()};
  const Stream stream = context.create_stream();
  const LanguageModel model = load_language_model(folder.path(), context, {.step_tokens = 32});
};

}  // namespace headrace::test
