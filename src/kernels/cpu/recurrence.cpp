// A recurrent layer, with a phase for each step. A tile makes every gate of some units and then
// their states, so nothing is left to one thread between two steps, and a worker meets the same
// weights in each. A layer whose step is one short tile takes many steps in each phase.

#include <algorithm>
#include <array>

#include "kernels/cpu/gemm.hpp"
#include "kernels/cpu/kernel.hpp"
#include "kernels/cpu/simd/cells.hpp"

namespace headrace::kernels::cpu {
namespace {

constexpr Index most_rows = 8 * strip_rows;
// With fewer rows than this, the time goes to fetching the weights.
constexpr Index fetch_bound_rows = 8;

class RecurrenceKernel final : public TiledKernel {
 public:
  RecurrenceKernel(const RecurrenceProblem& problem, std::size_t workers)
      : problem_(problem),
        gemm_(problem.format),
        layout_(gemm_.layout(divide_up(problem.units, gemm_.step().terms), problem.units)) {
    constexpr Index gate_cost = 32, step_cost = 4096;  // In multiply-adds.
    const Index row_work =
        problem.gates * (layout_.k * gemm_.step().work + gate_cost) * layout_.width;
    const Index fitting = std::clamp<Index>(gemm_.tile_limit() / row_work, strip_rows, most_rows);
    bands_ = divide_up(problem.batch, fitting);
    // With fewer panels than workers, the rows are split too.
    const Index wanted = divide_up(static_cast<Index>(workers), layout_.count());
    bands_ = std::max(bands_, std::min(wanted, problem.batch / strip_rows));
    const Index work = std::max(divide_up(problem.batch, bands_), fetch_bound_rows) * row_work;
    tiles_ = count_tiles(block_count(), work, gemm_.tile_limit(), workers);
    if (tiles_ == 1) {
      phase_passes_ = std::max<Index>(
          step_passes() * gemm_.tile_limit() / (block_count() * work + step_cost), 1);
    }
  }

  std::string_view name() const override {
    return problem_.gates == 4 ? "lstm" : problem_.gates == 3 ? "gru" : "rnn";
  }
  std::size_t phase_count() const override { return divide_up(pass_count(), phase_passes_); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Range blocks = even_part(block_count(), tiles_, static_cast<Index>(tile));
    const Range passes = fixed_part(pass_count(), phase_passes_, static_cast<Index>(phase));
    // The panels of a single band are neighbours, and go together.
    const Index panels = bands_ == 1 ? blocks.count : 1;
    for (Index pass = passes.first; pass < passes.end(); ++pass) {
      for (Index number = blocks.first; number < blocks.end(); number += panels) {
        const Index panel = quotient(number, bands_), first = panel * layout_.width;
        const StateTile block{operands,
                              even_part(problem_.batch, bands_, number - panel * bands_),
                              {panel, panels},
                              {first, std::min(panels * layout_.width, problem_.units - first)}};
        pass + 1 < pass_count() ? take_pass(block, pass) : keep_last_states(block);
      }
    }
  }

 private:
  struct StateTile {
    void* const* operands;
    Range rows, panels, units;

    float* operand(Slot slot) const { return static_cast<float*>(operands[slot]); }
  };

  /// A step, or one of the two halves of a step of a GRU that resets first.
  struct Pass {
    Index step = 0;
    Range gates;
    CellRoutines::Step finish = nullptr;
  };

  Index block_count() const { return layout_.count() * bands_; }
  Index step_passes() const { return problem_.rule.resets_first ? 2 : 1; }
  // The last pass only copies the last states.
  Index pass_count() const { return problem_.steps * step_passes() + 1; }
  Pass pass_at(Index number) const {
    if (problem_.rule.resets_first) {
      return number % 2 == 0 ? Pass{number / 2, {0, 2}, cells_->reset}
                             : Pass{number / 2, {2, 1}, cells_->update};
    }
    const Index gates = problem_.gates;
    return {number,
            {0, gates},
            gates == 4   ? cells_->memory
            : gates == 3 ? cells_->gated
                         : cells_->plain};
  }

  Index length_of(const StateTile& block, Index row) const {
    return problem_.has_lengths
               ? static_cast<const Index*>(block.operands[RecurrenceProblem::lengths])[row]
               : problem_.steps;
  }
  float* output(const StateTile& block, Index matrix, Index row) const {
    return block.operand(RecurrenceProblem::output) +
           (matrix * problem_.batch + row) * problem_.units;
  }
  // The last matrix of the output holds the cells, or until the end a GRU's state after its reset.
  float* kept(const StateTile& block, Index row) const {
    return output(block, problem_.steps + (problem_.gates == 4 ? 1 : 0), row);
  }

  // Each row takes its own steps first, and so runs backwards from its own end.
  Index time_of(Index step, Index length) const {
    return problem_.backwards && step < length ? length - 1 - step : step;
  }
  const float* hidden_after(const StateTile& block, Index steps, Index row) const {
    if (steps == 0) return block.operand(RecurrenceProblem::hidden) + row * problem_.units;
    return output(block, time_of(steps - 1, length_of(block, row)), row);
  }
  const float* cells_after(const StateTile& block, Index steps, Index row) const {
    return steps == 0 ? block.operand(RecurrenceProblem::cell) + row * problem_.units
                      : kept(block, row);
  }

  void take_pass(const StateTile& block, Index number) const {
    const Pass pass = pass_at(number);
    std::array<Index, most_rows> live;
    std::array<const void*, most_rows> states;
    Index count = 0;
    for (Index row = block.rows.first; row < block.rows.end(); ++row) {
      if (pass.step < length_of(block, row)) {
        states[count] =
            pass.gates.first == 0 ? hidden_after(block, pass.step, row) : kept(block, row);
        live[count++] = row;
      } else {
        std::fill_n(output(block, pass.step, row) + block.units.first, block.units.count, 0.0F);
      }
    }
    if (count == 0) return;
    const Index width = block.panels.count * layout_.width, row_floats = problem_.gates * width;
    auto* const products = scratch<float>(Scratch::result, count * row_floats);
    if (count == 1 && problem_.format == WeightFormat{DType::f32, WeightFormat::Layout::panels}) {
      multiply_row(block, pass, static_cast<const float*>(states[0]), products);
    } else {
      multiply_rows(block, pass, std::span(states).first(count), products);
    }
    for (Index i = 0; i < count; ++i)
      pass.finish(problem_.rule, cell_row(block, pass.step, live[i], products + i * row_floats));
  }

  CellRow cell_row(const StateTile& block, Index step, Index row, const float* products) const {
    const Index first = block.units.first, time = time_of(step, length_of(block, row));
    const float* const bias = block.operand(RecurrenceProblem::bias);
    const float* const before =
        problem_.gates == 4 ? cells_after(block, step, row) : hidden_after(block, step, row);
    return {.count = block.units.count,
            .products = products,
            .product_stride = block.panels.count * layout_.width,
            .inputs = block.operand(RecurrenceProblem::inputs) + first +
                      (time * problem_.batch + row) * problem_.gates * problem_.units,
            .bias = bias != nullptr ? bias + first : nullptr,
            .peepholes = problem_.has_peepholes
                             ? block.operand(RecurrenceProblem::peepholes) + first
                             : nullptr,
            .stride = problem_.units,
            .before = before + first,
            .hidden = output(block, time, row) + first,
            .kept = kept(block, row) + first};
  }

  // Both write [row, gate, unit of the tile's panels].
  void multiply_row(const StateTile& block, const Pass& pass, const float* state,
                    float* products) const {
    auto* const list = scratch<RowPanel>(Scratch::pointers, pass.gates.count * block.panels.count);
    const auto multiply = [&](Range panels) {
      RowPanel* end = list;
      for (Index panel = panels.first; panel < panels.end(); ++panel) {
        for (Index gate = pass.gates.first; gate < pass.gates.end(); ++gate) {
          *end++ = {
              block.operand(RecurrenceProblem::matrix(gate)) + layout_.offset(panel, 0),
              products + (gate * block.panels.count + panel - block.panels.first) * layout_.width};
        }
      }
      // If the weights overflow the cache, those that the step before read last are still in it.
      if (pass.step % 2 != 0) std::reverse(list, end);
      cells_->multiply_row(state, layout_.k, list, end - list, layout_.stride(panels.first));
    };
    const Index last = block.panels.end() - 1;
    if (layout_.stride(last) == layout_.width) return multiply(block.panels);
    multiply({block.panels.first, block.panels.count - 1});
    multiply({last, 1});
  }

  void multiply_rows(const StateTile& block, const Pass& pass, std::span<const void*> states,
                     float* products) const {
    const Index units = problem_.units, width = block.panels.count * layout_.width;
    const bool is_plain = problem_.format.layout == WeightFormat::Layout::plain;
    if (is_plain || gemm_.kernel().prepare != nullptr) stage(states);
    Panels panels = layout_;
    panels.n = block.units.count;
    for (Index gate = pass.gates.first; gate < pass.gates.end(); ++gate) {
      const float* const matrix = block.operand(RecurrenceProblem::matrix(gate));
      const Destination destination{products + gate * width, problem_.gates * width};
      if (is_plain) {
        gemm_.multiply({static_cast<const float*>(states[0]), {units, 1}},
                       {matrix + block.units.first, {units, 1}}, std::ssize(states), units,
                       block.units.count, destination);
        continue;
      }
      gemm_.multiply({.a = states.data(),
                      .rows = std::ssize(states),
                      .depth = layout_.k,
                      .b = layout_.at(matrix, layout_.offset(block.panels.first, 0)),
                      .layout = panels,
                      .panels = {0, block.panels.count},
                      .destination = destination,
                      .resident = true,
                      .all_rows = problem_.batch});
    }
  }

  // Makes a dense matrix of the rows, as the GEMM takes them, and points them to it.
  void stage(std::span<const void*> states) const {
    const Index row_bytes = layout_.k * gemm_.step().a_bytes;
    auto* row = scratch<char>(Scratch::block, std::ssize(states) * row_bytes);
    for (const void*& state : states) {
      if (const auto prepare = gemm_.kernel().prepare) {
        prepare(static_cast<const float*>(state), problem_.units, problem_.format, row);
      } else {
        std::copy_n(static_cast<const char*>(state), row_bytes, row);
      }
      state = row;
      row += row_bytes;
    }
  }

  // The steps keep the state of the cells in its place already, if there are any.
  void keep_last_states(const StateTile& block) const {
    const auto [first, count] = block.units;
    for (Index row = block.rows.first; row < block.rows.end(); ++row) {
      const Index length = length_of(block, row);
      std::copy_n(hidden_after(block, length, row) + first, count,
                  output(block, problem_.steps, row) + first);
      if (length == 0 && problem_.gates == 4)
        std::copy_n(cells_after(block, 0, row) + first, count, kept(block, row) + first);
    }
  }

  RecurrenceProblem problem_;
  Gemm gemm_;
  const CellRoutines* cells_ = &cell_routines();
  Panels layout_;
  Index bands_ = 1, tiles_ = 1, phase_passes_ = 1;
};

}  // namespace

KernelPointer make_kernel(const RecurrenceProblem& problem, std::size_t workers) {
  return std::make_unique<RecurrenceKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
