// Attention for a block of queries at a time, over blocks of keys. The softmax is carried from one
// block of keys to the next, so the scores of a whole row never exist at once.

#include <limits>
#include <vector>

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {
namespace {

// Together these keep the scores near 128 KB, and repay the transposing of the keys.
constexpr Index most_queries = 132, most_keys = 256;
// The softmax of one score takes about as long as this many multiply-adds.
constexpr Index softmax_cost = 48;

class AttentionKernel final : public TiledKernel {
 public:
  AttentionKernel(const AttentionProblem& problem, std::size_t workers)
      : problem_(problem),
        heads_(problem.batch * problem.heads),
        key_blocks_(divide_up(problem.keys, most_keys)),
        block_keys_(round_up(std::min(problem.keys, most_keys), max_lanes)) {
    const Index query_work =
        (problem.keys + max_lanes) * (problem.depth + problem.value_depth + softmax_cost);
    const Index head_work = std::max<Index>(problem.queries, 8) * query_work;
    // Every block of queries reads all the keys, so heads are cut only as far as needed.
    const Index wanted = std::min(divide_up(2 * static_cast<Index>(workers), heads_),
                                  head_work * 16 / gemm_.tile_limit());
    const Index needed = divide_up(head_work, gemm_.tile_limit());
    // Whole strips, since a short one runs slowly.
    const Index strips = divide_up(problem.queries, strip_rows * std::max(wanted, needed));
    block_queries_ = std::clamp(strips * strip_rows, Index{2} * strip_rows, most_queries);
    query_blocks_ = divide_up(problem.queries, block_queries_);
    tiles_ =
        count_tiles(heads_ * query_blocks_, head_work / query_blocks_, gemm_.tile_limit(), workers);
    resumable_ = head_work / query_blocks_ > longest_whole_tile * gemm_.tile_limit();
    if (resumable_) tiles_ = heads_ * query_blocks_;
    // Keys and values that several blocks use are packed once, in a phase of their own.
    if (query_blocks_ > 2 && problem.keys > 0) {
      pack_tiles_ = count_tiles(heads_ * key_blocks_, packed_floats() * 16, tile_bytes, workers);
    }
  }

  std::string_view name() const override { return "attention"; }
  std::size_t phase_count() const override { return packed() ? 2 : 1; }
  std::size_t tile_count(std::size_t phase) const override {
    return phase + 1 < phase_count() ? pack_tiles_ : tiles_;
  }
  std::size_t workspace_bytes() const override {
    return packed() ? heads_ * key_blocks_ * packed_floats() * sizeof(float) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    if (phase + 1 < phase_count()) {
      return pack(even_part(heads_ * key_blocks_, pack_tiles_, static_cast<Index>(tile)), operands);
    }
    const Range blocks = even_part(heads_ * query_blocks_, tiles_, static_cast<Index>(tile));
    auto* const sums = scratch<float>(Scratch::result, block_queries_ * problem_.value_depth);
    for (Index number = blocks.first; number < blocks.end(); ++number) {
      QueryBlock block(*this, number, sums);
      for (Index keys = 0; keys < key_blocks_; ++keys) add_keys(block, keys, operands);
      store(block, operands);
    }
  }

  // With very many keys, each block of queries is a resumable tile.
  bool is_resumable(std::size_t phase) const override {
    return resumable_ && phase + 1 == phase_count();
  }
  Resumable start_tile(std::size_t /*phase*/, std::size_t tile,
                       void* const* operands) const override {
    std::vector<float> sums(block_queries_ * problem_.value_depth);
    QueryBlock block(*this, static_cast<Index>(tile), sums.data());
    const Index work = std::max<Index>(block.queries.count, 16) * most_keys *
                       (problem_.depth + problem_.value_depth + softmax_cost);
    for (Index keys = 0; keys < key_blocks_; ++keys) {
      add_keys(block, keys, operands);
      co_yield work* Resumable::turn / gemm_.tile_limit();
    }
    store(block, operands);
  }

 private:
  // Some queries of one head, and their softmax over the keys so far.
  struct QueryBlock {
    QueryBlock(const AttentionKernel& kernel, Index number, float* memory)
        : head(number / kernel.query_blocks_),
          queries(fixed_part(kernel.problem_.queries, kernel.block_queries_,
                             number % kernel.query_blocks_)),
          sums(memory) {
      std::fill_n(states.begin(), queries.count,
                  RunningSoftmax{-std::numeric_limits<float>::infinity(), 0, 0});
    }

    Index head;
    Range queries;
    float* sums;  ///< [query, value depth]
    std::array<RunningSoftmax, most_queries> states;
  };

  // The right-hand matrix of one of the two GEMMs, and its place in the workspace if it has one.
  struct Factor {
    MatrixView matrix;
    Index k = 0, n = 0;
    float* packed = nullptr;
  };

  bool packed() const { return pack_tiles_ > 0; }
  Index packed_floats() const {
    return block_keys_ * (problem_.depth + round_up(problem_.value_depth, max_lanes));
  }

  float* start(void* operand, const AttentionProblem::Strides& strides, Index head, Index row,
               Index sharers = 1) const {
    return static_cast<float*>(operand) + head / problem_.heads * strides[0] +
           head % problem_.heads / sharers * strides[1] + row * strides[2];
  }

  // The transposed keys and the values of one block of keys.
  std::array<Factor, 2> factors(Index head, Index block, void* const* operands) const {
    const Range keys = fixed_part(problem_.keys, most_keys, block);
    Factor k{
        {start(operands[AttentionProblem::key], problem_.k, head, keys.first, problem_.sharers),
         {problem_.k[3], problem_.k[2]}},
        problem_.depth,
        keys.count};
    Factor v{
        {start(operands[AttentionProblem::value], problem_.v, head, keys.first, problem_.sharers),
         {problem_.v[2], 1}},
        keys.count,
        problem_.value_depth};
    if (packed()) {
      k.packed = static_cast<float*>(operands[AttentionProblem::workspace]) +
                 (head * key_blocks_ + block) * packed_floats();
      v.packed = k.packed + block_keys_ * problem_.depth;
    }
    return {k, v};
  }

  void pack(Range blocks, void* const* operands) const {
    for (Index block = blocks.first; block < blocks.end(); ++block) {
      for (const Factor& factor : factors(block / key_blocks_, block % key_blocks_, operands)) {
        const Panels layout = gemm_.layout(factor.k, factor.n);
        for (Index panel = 0; panel < layout.count(); ++panel) {
          const Range columns = layout.columns(panel);
          gemm_.pack(factor.matrix.at(0, columns.first), factor.k, columns.count,
                     factor.packed + layout.offset(panel, 0));
        }
      }
    }
  }

  void multiply(MatrixView a, Index rows, const Factor& b, const Destination& destination) const {
    if (!b.packed) return gemm_.multiply(a, b.matrix, rows, b.k, b.n, destination);
    std::array<const void*, most_queries> pointers;
    for (Index row = 0; row < rows; ++row) pointers[row] = a.at(row, 0).data;
    const Panels layout = gemm_.layout(b.k, b.n);
    gemm_.multiply({.a = pointers.data(),
                    .rows = rows,
                    .depth = b.k,
                    .b = b.packed,
                    .layout = layout,
                    .panels = {0, layout.count()},
                    .destination = destination,
                    .band_strips = divide_up(rows, strip_rows)});
  }

  void attach_mask(ScoreBlock& block, const float* first_row, Index first_key) const {
    const Steps steps{(*problem_.mask)[2], (*problem_.mask)[3]};
    if (steps.column != 0) {
      block.mask = first_row + first_key;
      block.mask_stride = steps.row;
      return;
    }
    auto* spread = scratch<float>(Scratch::left, block.rows * block.length);
    gemm_.copier().copy(first_row, steps, spread, {block.length, 1}, block.rows, block.length);
    block.mask = spread;
    block.mask_stride = block.length;
  }

  // The block's first query sees `first_sees` of its keys, and each later query one more.
  static void attach_causal_mask(ScoreBlock& block, Index first_sees) {
    auto* mask = scratch<float>(Scratch::left, block.rows * block.length);
    for (Index row = 0; row < block.rows; ++row) {
      const Index seen = std::clamp<Index>(first_sees + row, 0, block.length);
      float* hidden = std::fill_n(mask + row * block.length, seen, 0.0F);
      std::fill_n(hidden, block.length - seen, -std::numeric_limits<float>::infinity());
    }
    block.mask = mask;
    block.mask_stride = block.length;
  }

  void add_keys(QueryBlock& so_far, Index number, void* const* operands) const {
    auto& [head, queries, sums, states] = so_far;
    const MatrixView q{start(operands[AttentionProblem::query], problem_.q, head, queries.first),
                       {problem_.q[2], 1}};
    const Index depth = problem_.value_depth;
    auto* scores = scratch<float>(Scratch::block, queries.count * block_keys_);
    const auto [k, v] = factors(head, number, operands);
    multiply(q, queries.count, k, {scores, block_keys_});
    ScoreBlock block{scores, block_keys_, queries.count, k.n, problem_.scale};
    if (problem_.mask) {
      attach_mask(
          block, start(operands[AttentionProblem::score_mask], *problem_.mask, head, queries.first),
          number * most_keys);
    } else if (problem_.causal > 0) {
      attach_causal_mask(
          block, std::min(problem_.causal, problem_.keys) + queries.first - number * most_keys);
    }
    rows_->continue_softmax(block, states.data());
    for (Index row = 0; number > 0 && row < queries.count; ++row) {
      rows_->scale_row(sums + row * depth, depth, states[row].factor, sums + row * depth);
    }
    multiply({scores, {block_keys_, 1}}, queries.count, v,
             for_partial_sum({sums, depth}, number == 0, true));
  }

  void store(const QueryBlock& block, void* const* operands) const {
    const auto& [head, queries, sums, states] = block;
    const Index depth = problem_.value_depth;
    float* output = start(operands[AttentionProblem::result], problem_.output, head, queries.first);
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
  Index heads_;  // Over the whole batch.
  Index key_blocks_, block_keys_;
  Index block_queries_ = 1, query_blocks_ = 1, tiles_ = 1, pack_tiles_ = 0;
  bool resumable_ = false;
};

}  // namespace

KernelPointer make_kernel(const AttentionProblem& problem, std::size_t workers) {
  return std::make_unique<AttentionKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
