// Attention for a block of queries at a time, over blocks of keys. The softmax is carried from one
// block of keys to the next, so the scores of a whole row never exist at once.

#include <limits>

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {
namespace {

// Together these keep the scores within 128 KB, and repay the transposing of the keys.
constexpr Index most_queries = 128, most_keys = 256;
// The softmax of one score takes about as long as this many multiply-adds.
constexpr Index softmax_cost = 48;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const AttentionProblem& problem, std::size_t workers) : problem_(problem) {
    const Index heads = problem.batch * problem.heads;
    const Index query_work =
        (problem.keys + max_lanes) * (problem.depth + problem.value_depth + softmax_cost);
    const Index head_work = std::max<Index>(problem.queries, 8) * query_work;
    // Every block of queries transposes the keys anew, so heads are cut only as far as needed.
    const Index wanted = std::min(divide_up(2 * static_cast<Index>(workers), heads),
                                  head_work * 16 / gemm_.tile_limit());
    const Index needed = divide_up(head_work, gemm_.tile_limit());
    const Index finest = divide_up(problem.queries, Index{2} * strip_rows);
    query_blocks_ = std::max(divide_up(problem.queries, most_queries),
                             std::min(std::max(wanted, needed), finest));
    blocks_ = heads * query_blocks_;
    tiles_ = count_tiles(blocks_, head_work / query_blocks_, gemm_.tile_limit(), workers);
  }

  std::string_view name() const override { return "attention"; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Range blocks = even_part(blocks_, tiles_, static_cast<Index>(tile));
    for (Index block = blocks.first; block < blocks.end(); ++block) {
      attend(block / query_blocks_,
             even_part(problem_.queries, query_blocks_, block % query_blocks_), operands);
    }
  }

 private:
  void attend(Index head, Range queries, void* const* operands) const {
    const Index batch = head / problem_.heads;
    head %= problem_.heads;
    const auto start = [&](int operand, const AttentionProblem::Strides& strides, Index row) {
      return static_cast<float*>(operands[operand]) + batch * strides[0] + head * strides[1] +
             row * strides[2];
    };
    const MatrixView q{start(0, problem_.q, queries.first), {problem_.q[2], 1}};
    const MatrixView k{start(1, problem_.k, 0), {problem_.k[3], problem_.k[2]}};
    const MatrixView v{start(2, problem_.v, 0), {problem_.v[2], 1}};
    MatrixView mask;
    if (const auto& strides = problem_.mask) {
      mask = {start(3, *strides, queries.first), {(*strides)[2], (*strides)[3]}};
    }

    const Index depth = problem_.value_depth;
    const Index stride = round_up(std::min(problem_.keys, most_keys), max_lanes);
    auto* scores = scratch<float>(Scratch::block, queries.count * stride);
    auto* sums = scratch<float>(Scratch::result, queries.count * depth);
    std::array<RunningSoftmax, most_queries> states;
    std::fill_n(states.begin(), queries.count,
                RunningSoftmax{-std::numeric_limits<float>::infinity(), 0, 0});

    for (Index first = 0; first < problem_.keys; first += most_keys) {
      const Index keys = std::min(most_keys, problem_.keys - first);
      gemm_.multiply(q, k.at(0, first), queries.count, problem_.depth, keys, {scores, stride});
      ScoreBlock block{scores, stride, queries.count, keys, problem_.scale};
      if (mask.data && mask.steps.column == 0) {
        auto* spread = scratch<float>(Scratch::left, queries.count * keys);
        gemm_.copier().copy(mask.data, mask.steps, spread, {keys, 1}, queries.count, keys);
        block.mask = spread;
        block.mask_stride = keys;
      } else if (mask.data) {
        block.mask = mask.at(0, first).data;
        block.mask_stride = mask.steps.row;
      }
      rows_->continue_softmax(block, states.data());
      for (Index row = 0; first > 0 && row < queries.count; ++row) {
        rows_->scale_row(sums + row * depth, depth, states[row].factor, sums + row * depth);
      }
      gemm_.multiply({scores, {stride, 1}}, v.at(first, 0), queries.count, keys, depth,
                     for_partial_sum({sums, depth}, first == 0, true));
    }

    float* output = start(4, problem_.output, queries.first);
    for (Index row = 0; row < queries.count; ++row) {
      float* result = output + row * problem_.output[2];
      // The sum is 0 for a row that is masked whole, and NaN if a score is NaN or infinity.
      if (states[row].sum > 0) {
        rows_->scale_row(sums + row * depth, depth, 1 / states[row].sum, result);
      } else {
        const bool zero = problem_.zero_nan_probabilities || problem_.keys == 0;
        std::fill_n(result, depth, zero ? 0 : std::numeric_limits<float>::quiet_NaN());
      }
    }
  }

  AttentionProblem problem_;
  Gemm gemm_;
  const RowRoutines* rows_ = &row_routines();
  Index query_blocks_ = 1, blocks_ = 1, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const AttentionProblem& problem, std::size_t workers) {
  return std::make_unique<AttentionKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
