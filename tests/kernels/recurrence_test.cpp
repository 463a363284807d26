#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <deque>

#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

struct RecurrentLayer {
  RecurrenceProblem problem;
  Values inputs, bias, hidden, cell;
  std::vector<Values> matrices;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Gives one unit's next hidden state, and updates its cell.
double reference_unit(RecurrentLayer& layer, Index time, Index row, Index unit) {
  const Index gates = layer.problem.gates, units = layer.problem.units;
  std::array<double, 4> input{}, state{};
  for (Index gate = 0; gate < gates; ++gate) {
    input[gate] = layer.inputs[((time * layer.problem.batch + row) * gates + gate) * units + unit];
    state[gate] = layer.bias.empty() ? 0 : layer.bias[gate * units + unit];
    for (Index k = 0; k < units; ++k)
      state[gate] += layer.hidden[row * units + k] * layer.matrices[gate][k * units + unit];
  }
  const auto sum = [&](Index gate) { return input[gate] + state[gate]; };
  if (gates == 1) return std::tanh(sum(0));
  if (gates == 3) {
    return (1 - sigmoid(sum(0))) * std::tanh(input[2] + sigmoid(sum(1)) * state[2]) +
           sigmoid(sum(0)) * layer.hidden[row * units + unit];
  }
  double& cell = layer.cell[row * units + unit];
  cell = sigmoid(sum(2)) * cell + sigmoid(sum(0)) * std::tanh(sum(3));
  return sigmoid(sum(1)) * std::tanh(cell);
}

Expected reference_steps(RecurrentLayer layer) {
  const RecurrenceProblem& problem = layer.problem;
  const Index size = problem.batch * problem.units;
  Values all(problem.steps * size);
  for (Index step = 0; step < problem.steps; ++step) {
    const Index time = problem.backwards ? problem.steps - 1 - step : step;
    for (Index place = 0; place < size; ++place) {
      all[time * size + place] =
          reference_unit(layer, time, place / problem.units, place % problem.units);
    }
    layer.hidden.assign(all.begin() + time * size, all.begin() + (time + 1) * size);
  }
  all.insert(all.end(), layer.hidden.begin(), layer.hidden.end());
  all.insert(all.end(), layer.cell.begin(), layer.cell.end());
  return {all, Values(all.size(), 1e-5)};
}

void check_recurrence(const RecurrenceProblem& problem, bool with_bias) {
  const Index gates = problem.gates, units = problem.units, size = problem.batch * units;
  SCOPED_TRACE(testing::Message() << gates << " gates of " << units << " units, " << problem.batch
                                  << " rows, " << problem.steps << " steps");
  RecurrentLayer layer{problem,
                       random_values(problem.steps * size * gates),
                       random_values(with_bias ? gates * units : 0),
                       random_values(size),
                       random_values(gates == 4 ? size : 0),
                       {}};
  std::deque<Array> stored;
  std::array<const Array*, 4> matrices{};
  for (Index gate = 0; gate < gates; ++gate) {
    const Values& matrix = layer.matrices.emplace_back(random_values(units * units, -0.2, 0.2));
    matrices[gate] = &stored.emplace_back(DType::f32, matrix);
    if (problem.format == matrix_format(false)) continue;
    const PackMatrixProblem packing{units, units, units, 1};
    const Array& packed = stored.emplace_back(DType::f32, cpu::packed_bytes(packing) / 4, 64);
    launch(*cpu::make_kernel(packing, 1), {matrices[gate], &packed}, 0);
    matrices[gate] = &packed;
  }
  const Expected expected = reference_steps(layer);
  const Array output(DType::f32, std::ssize(expected.values));
  const Array inputs(DType::f32, layer.inputs), bias(DType::f32, layer.bias);
  const Array hidden(DType::f32, layer.hidden), cell(DType::f32, layer.cell);
  launch(problem, random_index(1, 8),
         {&output, &inputs, with_bias ? &bias : nullptr, &hidden, gates == 4 ? &cell : nullptr,
          matrices[0], matrices[1], matrices[2], matrices[3]});
  EXPECT_EQ(mismatch(output.values(), expected), "");
}

TEST(Recurrence, EachCellIsRightInBothDirectionsWithWeightsPackedOrNot) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU runs a recurrent layer as a loop";
  for_each_target([](const char* target) {
    SCOPED_TRACE(target);
    for (const Index gates : {1, 3, 4}) {
      for (const bool packed : {false, true}) {
        check_recurrence({gates, 5, 1, 150, false, matrix_format(packed)}, true);
        check_recurrence({gates, 3, 53, 21, true, matrix_format(packed)}, false);
        check_recurrence({gates, 2, 13, 67, true, matrix_format(packed)}, true);
        check_recurrence({gates, 1, 2, 1, false, matrix_format(packed)}, true);
        check_recurrence({gates, 0, 3, 70, true, matrix_format(packed)}, true);
      }
    }
  });
}

}  // namespace
}  // namespace headrace::kernels::test
