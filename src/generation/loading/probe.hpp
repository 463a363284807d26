#pragma once

#include <span>
#include <vector>

#include "generation/loading/decoder_program.hpp"

namespace headrace::generation {

/// Computes some values of a decoder for one sequence, without running its layers. Exporters spell
/// masks, scales and positions in many ways, so a decoder is asked what they come to.
class Probe {
 public:
  struct Answer {
    ir::Type type;
    std::shared_ptr<const Blob> data;

    /// Of an answer to `ask_numbers`, and to `ask_sizes`.
    std::span<const float> numbers() const { return elements<float>(); }
    std::span<const Index> sizes() const { return elements<Index>(); }

   private:
    template <class T>
    std::span<const T> elements() const {
      return {reinterpret_cast<const T*>(data->data()), data->size() / sizeof(T)};
    }
  };

  /// For `length` new tokens, after `past` of them in the cache.
  Probe(const DecoderProgram& decoder, Index past, Index length = 1);

  /// Has a value hold these elements, or this one everywhere, in the shape that it would have had.
  void assume(ValueId id, std::span<const float> elements);

  // Each gives the place of its answer.
  std::size_t ask(ValueId id);
  /// As f32, and at most the first `most` of them. A mask of flags gives 0 or -infinity.
  std::size_t ask_numbers(ValueId id, Index most = INT64_MAX);
  std::size_t ask_sizes(ValueId id);

  std::vector<Answer> run() &&;

 private:
  const DecoderProgram& decoder_;
  Index past_;
  ir::Program program_;
};

}  // namespace headrace::generation
