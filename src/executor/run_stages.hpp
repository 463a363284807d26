#pragma once

// What a run does on every device: finding its plans, and the memory that they read and write.

#include <memory>
#include <optional>
#include <vector>

#include "executor/compiled_graph.hpp"
#include "executor/loop_state.hpp"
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
    /// Whether the run made the tensor, so that it lies apart from all others.
    bool is_new = false;
    bool overlaps_feed = false;
    /// Whether it is part of a GPU's report, from which the run fills the tensor as it ends.
    bool reported = false;
  };

  std::shared_ptr<const CompiledGraph> graph;
  Context context;
  PlanTarget target;
  std::vector<Input> inputs = {};
  std::vector<Result> results = {};
  std::vector<std::shared_ptr<VariableCell>> assigned = {};
  /// Null while the shape of a feed is still being computed.
  std::shared_ptr<const RunPlan> plan = {};

  /// Checks the feeds, which must all have their shapes, and sets `plan`.
  void make_plan();
};

/// Throws unless a tensor of the caller's has the shape of the result that it is to hold.
void check_result_shape(const ValueInfo& target, const Shape& given, const ir::Type& computed);

/// Whether the context's kernels can use the buffer where it lies.
bool is_resident(const Buffer& buffer, const Context& context);

/// The kind of thread that is advancing a run.
enum class Thread {
  submitter,  ///< It issues a run to a GPU's queue, and must not block.
  worker,     ///< It does nothing that takes longer than a tile, so it never plans.
  host,       ///< It may block.
};

/// Takes a run from stage to stage and through the steps of its loops, and holds the values that
/// pass between them. It may be used only once the work that the run comes after has finished or is
/// in the same queue.
class RunStages {
 public:
  explicit RunStages(RunBindings bindings) : bindings_(std::move(bindings)) {}

  const RunBindings& bindings() const { return bindings_; }
  const Context& context() const { return bindings_.context; }

  /// Where the run's input lies now. For a variable, that is on this device if it has a copy.
  Buffer input(std::size_t index) const;
  /// Whether all the tensors of the caller's that the run is to fill are resident.
  bool destinations_resident() const;
  /// Gives this device a copy of each variable that the run reads. It blocks.
  void fetch_variables() const;

  /// These two plan a stage if need be, and allocate its outputs. The second gives false if a host
  /// thread must call it again.
  void enter_first();
  bool enter_next(Thread thread, const RegionCopy& copy);
  /// Gives back all that the stages took. `enter_first` comes next.
  void rewind();
  bool has_next() const { return !plan_->is_complete() || !frames_.empty(); }
  /// The current stage is the first of this plan.
  const RunPlan& plan() const { return *plan_; }
  /// The caller may put copies in their places.
  std::vector<Buffer>& inputs() { return inputs_; }
  const std::vector<Buffer>& outputs() const { return outputs_; }

  /// After the last stage: gives each result its tensor, or copies it into the caller's.
  void deliver(const RegionCopy& copy) const;
  /// Whether a worker may do that.
  bool is_quick_to_deliver() const;
  /// Gives the assigned variables their new values.
  void commit() const;

 private:
  /// A plan whose later stages are under way.
  struct Frame {
    std::shared_ptr<const RunPlan> plan;
    StageValues slots;
    std::size_t index = 0;  ///< Of the current stage, among the later ones.
    std::optional<LoopState> loop = {};

    const compiler::Stage& stage() const { return plan->later[index]; }
    StageValues take_inputs();
    void store(const std::vector<compiler::ValueSlot>& into, StageValues values);
  };

  void leave_stage();
  bool leave_loop(Thread thread, const RegionCopy& copy);
  std::shared_ptr<const RunPlan> plan_stage(Thread thread) const;
  void allocate_outputs();

  RunBindings bindings_;
  std::shared_ptr<const RunPlan> plan_;  // Null between stages.
  std::vector<Shape> input_shapes_;      // Only if the plan has later stages.
  std::vector<Buffer> inputs_, outputs_;
  std::vector<Frame> frames_;  // The innermost is last.
};

}  // namespace headrace::detail
