// A recurrent layer, with a phase for each step. A tile makes every gate of some units and then
// their states, so nothing is left to one thread between two steps, and a worker meets the same
// weights in each.

#include <algorithm>
#include <array>

#include "kernels/cpu/gemm.hpp"
#include "kernels/cpu/kernel.hpp"

namespace headrace::kernels::cpu {
namespace {

constexpr Index most_gates = 4;
constexpr Index most_rows = 8 * strip_rows;
// With fewer rows than this, the time goes to fetching the weights.
constexpr Index fetch_bound_rows = 8;

/// The arithmetic of the cells, on `count` units of one row. The gates' sums are overwritten.
class Cells {
 public:
  using Sums = std::array<float*, most_gates>;

  void plain(const Sums& sums, float* hidden, Index count) const {
    run(tanh_, sums[0], nullptr, hidden, count);
  }

  /// The last gate's sum lacks `input`, which the reset gate must not scale.
  void gated(const Sums& sums, const float* input, const float* before, float* hidden,
             Index count) const {
    float *update = sums[0], *reset = sums[1], *candidate = sums[2];
    run(sigmoid_, update, nullptr, update, count);
    run(sigmoid_, reset, nullptr, reset, count);
    run(multiply_, reset, candidate, candidate, count);
    run(add_, input, candidate, candidate, count);
    run(tanh_, candidate, nullptr, candidate, count);
    for (Index unit = 0; unit < count; ++unit)
      hidden[unit] = (1 - update[unit]) * candidate[unit] + update[unit] * before[unit];
  }

  void memory(const Sums& sums, const float* cell_before, float* cell, float* hidden,
              Index count) const {
    const auto [admit, emit, keep, candidate] = sums;
    for (float* gate : {admit, emit, keep}) run(sigmoid_, gate, nullptr, gate, count);
    run(tanh_, candidate, nullptr, candidate, count);
    run(multiply_, admit, candidate, candidate, count);
    run(multiply_, keep, cell_before, keep, count);
    run(add_, keep, candidate, cell, count);
    run(tanh_, cell, nullptr, candidate, count);
    run(multiply_, emit, candidate, hidden, count);
  }

  void add_to(float* sums, const float* input, Index count) const {
    run(add_, input, sums, sums, count);
  }

 private:
  static ElementLoop find(ScalarOp op) { return element_routines().find_loop(op); }
  static void run(ElementLoop loop, const float* a, const float* b, float* result, Index count) {
    const LoopInput inputs[] = {{a}, {b}, {}};
    loop(inputs, result, count);
  }

  ElementLoop add_ = find(ScalarOp::add), multiply_ = find(ScalarOp::multiply);
  ElementLoop sigmoid_ = find(ScalarOp::sigmoid), tanh_ = find(ScalarOp::tanh);
};

class RecurrenceKernel final : public TiledKernel {
 public:
  RecurrenceKernel(const RecurrenceProblem& problem, std::size_t workers)
      : problem_(problem),
        gemm_(problem.format),
        layout_(gemm_.layout(divide_up(problem.units, gemm_.step().terms), problem.units)) {
    const Index row_work = problem.gates * layout_.k * gemm_.step().work * layout_.width;
    const Index fitting = std::clamp<Index>(gemm_.tile_limit() / row_work, strip_rows, most_rows);
    bands_ = divide_up(problem.batch, fitting);
    // With fewer panels than workers, the rows are split too.
    const Index wanted = divide_up(static_cast<Index>(workers), layout_.count());
    bands_ = std::max(bands_, std::min(wanted, problem.batch / strip_rows));
    const Index rows = std::max(divide_up(problem.batch, bands_), fetch_bound_rows);
    tiles_ = count_tiles(block_count(), rows * row_work, gemm_.tile_limit(), workers);
  }

  std::string_view name() const override {
    return problem_.gates == 4 ? "lstm" : problem_.gates == 3 ? "gru" : "rnn";
  }
  std::size_t phase_count() const override { return std::max<Index>(1, problem_.steps); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Range blocks = even_part(block_count(), tiles_, static_cast<Index>(tile));
    const auto step = static_cast<Index>(phase);
    const void* state = nullptr;
    for (Index number = blocks.first; number < blocks.end(); ++number) {
      const Index panel = number / bands_;
      const StateTile block{operands, even_part(problem_.batch, bands_, number % bands_),
                            layout_.columns(panel), panel};
      if (step < problem_.steps) {
        if (state == nullptr || bands_ > 1) state = rows_of(block, hidden_before(block, step));
        take_step(block, step, state);
      }
      if (step + 1 >= problem_.steps) keep_last_states(block);
    }
  }

 private:
  struct StateTile {
    void* const* operands;
    Range rows, units;
    Index panel = 0;

    float* operand(Slot slot) const { return static_cast<float*>(operands[slot]); }
  };

  Index block_count() const { return layout_.count() * bands_; }
  Index time_of(Index step) const { return problem_.backwards ? problem_.steps - 1 - step : step; }
  float* output(const StateTile& block, Index matrix) const {
    return block.operand(RecurrenceProblem::output) + matrix * problem_.batch * problem_.units;
  }
  const float* hidden_before(const StateTile& block, Index step) const {
    return step == 0 ? block.operand(RecurrenceProblem::hidden) : output(block, time_of(step - 1));
  }

  Index row_bytes() const { return layout_.k * gemm_.step().a_bytes; }

  // The tile's rows of the state, as the GEMM takes them.
  const void* rows_of(const StateTile& block, const float* state) const {
    state += block.rows.first * problem_.units;
    if (gemm_.kernel().prepare == nullptr) return state;
    auto* const rows = scratch<char>(Scratch::block, block.rows.count * row_bytes());
    for (Index row = 0; row < block.rows.count; ++row)
      gemm_.kernel().prepare(state + row * problem_.units, problem_.units, problem_.format,
                             rows + row * row_bytes());
    return rows;
  }

  // One gate's GEMM with those rows, into rows that are a panel's width apart.
  void multiply(const StateTile& block, Index gate, const void* state, float* sums) const {
    const Index units = problem_.units;
    const float* matrix = block.operand(RecurrenceProblem::matrix(gate));
    const float* bias = block.operand(RecurrenceProblem::bias);
    const Destination destination{
        .data = sums,
        .stride = layout_.width,
        .bias = bias != nullptr ? bias + gate * units + block.units.first : nullptr};
    if (problem_.format.layout == WeightFormat::Layout::plain) {
      return gemm_.multiply({static_cast<const float*>(state), {units, 1}},
                            {matrix + block.units.first, {units, 1}}, block.rows.count, units,
                            block.units.count, destination);
    }
    std::array<const void*, most_rows> rows;
    for (Index row = 0; row < block.rows.count; ++row)
      rows[row] = static_cast<const char*>(state) + row * row_bytes();
    Panels panel = layout_;
    panel.n = block.units.count;
    gemm_.multiply({.a = rows.data(),
                    .rows = block.rows.count,
                    .depth = layout_.k,
                    .b = layout_.at(matrix, layout_.offset(block.panel, 0)),
                    .layout = panel,
                    .panels = {0, 1},
                    .destination = destination,
                    .resident = true});
  }

  void take_step(const StateTile& block, Index step, const void* state) const {
    const Index gates = problem_.gates, units = problem_.units, count = block.units.count;
    const Index gate_floats = block.rows.count * layout_.width;
    float* products = scratch<float>(Scratch::result, gates * gate_floats);
    const float* before = hidden_before(block, step);
    for (Index gate = 0; gate < gates; ++gate)
      multiply(block, gate, state, products + gate * gate_floats);

    for (Index row = block.rows.first; row < block.rows.end(); ++row, products += layout_.width) {
      const float* input = block.operand(RecurrenceProblem::inputs) + block.units.first +
                           (time_of(step) * problem_.batch + row) * gates * units;
      Cells::Sums sums{};
      for (Index gate = 0; gate < gates; ++gate) {
        sums[gate] = products + gate * gate_floats;
        if (gates != 3 || gate != 2) cells_.add_to(sums[gate], input + gate * units, count);
      }
      const Index place = row * units + block.units.first;
      float* hidden = output(block, time_of(step)) + place;
      if (gates == 4) {
        float* cell = output(block, problem_.steps + 1) + place;
        cells_.memory(sums, step == 0 ? block.operand(RecurrenceProblem::cell) + place : cell, cell,
                      hidden, count);
      } else if (gates == 3) {
        cells_.gated(sums, input + 2 * units, before + place, hidden, count);
      } else {
        cells_.plain(sums, hidden, count);
      }
    }
  }

  // The steps keep the cell's state in its place already, if there are any.
  void keep_last_states(const StateTile& block) const {
    const Index steps = problem_.steps;
    for (Index row = block.rows.first; row < block.rows.end(); ++row) {
      const Index place = row * problem_.units + block.units.first;
      const auto copy = [&](const float* from, Index matrix) {
        std::copy_n(from + place, block.units.count, output(block, matrix) + place);
      };
      copy(hidden_before(block, steps), steps);
      if (steps == 0 && problem_.gates == 4) copy(block.operand(RecurrenceProblem::cell), 1);
    }
  }

  RecurrenceProblem problem_;
  Gemm gemm_;
  Cells cells_;
  Panels layout_;
  Index bands_ = 1, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const RecurrenceProblem& problem, std::size_t workers) {
  return std::make_unique<RecurrenceKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
