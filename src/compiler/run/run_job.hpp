#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/plan_cursor.hpp"
#include "compiler/run/compiled_graph.hpp"
#include "compiler/run/run_control.hpp"
#include "runtime/job.hpp"

namespace headrace::detail {

/// Everything that one run reads and writes.
struct RunBindings {
  /// A feed, or a variable's cell.
  struct Input {
    Tensor feed;
    std::shared_ptr<VariableCell> cell;
  };
  struct Result {
    Tensor tensor;
    /// Whether kernels write straight into the tensor. Otherwise the run places it at the end, or,
    /// if it is the caller's, copies into it.
    bool direct = false;
  };

  std::shared_ptr<const CompiledGraph> graph;
  std::vector<Input> inputs;
  std::vector<Result> results;
  std::vector<std::shared_ptr<VariableCell>> assigned;
  /// Null while the shape of a feed is still being computed.
  std::shared_ptr<const compiler::Plan> plan;

  /// Checks the feeds, which must all be placed, and sets `plan`.
  void make_plan(std::size_t workers);
};

/// Throws unless a tensor of the caller's has the shape of the result that it is to hold.
void check_result_shape(const ValueInfo& target, const Shape& given, const ir::Type& computed);

/// Runs a plan on the compute workers, and the plans after it where a shape depends on data.
class RunJob final : public StreamJob {
 public:
  RunJob(Context context, RunBindings bindings, std::shared_ptr<RunControl> control);

  std::size_t next_phase() override;
  void run_tile(std::size_t tile) override;
  void finish(const Status& status) noexcept override;

 private:
  // One plan, with its memory.
  struct Stage {
    std::shared_ptr<const compiler::Plan> plan;
    std::vector<Shape> input_shapes;
    std::vector<Buffer> inputs, outputs;
    Buffer arena;
  };

  void start();
  void enter(Stage stage);
  void enter_rest();
  void deliver();

  std::optional<Context> context_;
  RunBindings bindings_;
  std::shared_ptr<RunControl> control_;
  Stage stage_;
  std::optional<compiler::PlanCursor> cursor_;
};

}  // namespace headrace::detail
