#pragma once

#include <map>
#include <vector>

#include "compiler/arena.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/lower/view.hpp"

namespace headrace::compiler {

using ir::absent;
using ir::ValueId;

/// An operand of a launch. The view must outlive it, and has no block if the operand is left out.
struct Binding {
  kernels::Slot slot;
  const View& view;
};

/// A plan under construction: the view of each value so far, and the memory behind them.
class Lowering {
 public:
  Lowering(const ir::Program& program, const Target& target, bool fuse);

  Plan run() &&;

  const ir::Program& program() const { return program_; }
  /// The node being lowered, and its operands.
  const ir::Node& node() const { return program_[current_]; }
  ir::Operands operands() const { return {program_, node().operands}; }
  ValueId current() const { return current_; }
  const Target& target() const { return target_; }
  bool fuses() const { return fuse_; }
  bool is_output(ValueId id) const { return is_output_[id]; }
  /// The node whose launch computes this node. That is itself unless it is fused.
  ValueId fused_into(ValueId id) const { return fused_into_[id]; }

  const View& view(ValueId id) const { return views_[id]; }
  const View& operand(std::size_t index) const { return views_[node().operands[index]]; }
  /// The operand, copied first if it does not lie densely in that order. Row-major by default.
  /// An operand that is left out gives a view of no block.
  View dense_operand(std::size_t index, const AxisOrder& order);
  View dense_operand(std::size_t index);
  /// The same for any value that has been lowered, or `absent`.
  View dense_value(ValueId id, const AxisOrder& order);
  View dense(const View& view, const AxisOrder& order);
  /// The view itself if its last axis is contiguous, and a row-major copy otherwise.
  View with_contiguous_rows(View view);
  View reshape(const View& view, std::span<const Index> sizes);

  /// New memory in the arena.
  View allocate(const ir::Type& type, const AxisOrder& order);
  View allocate(const ir::Type& type);
  View allocate_bytes(std::size_t bytes);
  /// A block that the plan does not own.
  View input(const ir::Input& input);
  View constant(const std::shared_ptr<const Blob>& data, DType dtype);

  /// Every slot of the problem must be bound, but for its workspace. The launch is good until the
  /// next is added, and its `work` takes each operand to be touched whole.
  Launch& launch(kernels::Problem problem, std::span<const Binding> operands, double flops = 0);
  Launch& launch(kernels::Problem problem, std::initializer_list<Binding> operands,
                 double flops = 0) {
    return launch(std::move(problem), std::span(operands), flops);
  }
  // These are about the latest launch.
  /// It computes each element of `result` from the same one of `input`, so if that is its last
  /// reader, the two may share their memory, which is then still in the cache.
  void may_overwrite(const View& input, const View& result);
  /// Passes on why a fusion left out a node, unless `reason` is empty.
  void explain(ValueId id, std::string_view reason);

  /// `from` broadcasts to the sizes of `to`.
  void copy(const View& from, const View& to);

 private:
  struct Storage {
    Place::Kind kind{};
    std::size_t index = 0;  // As in a `Place`.
    std::size_t bytes = 0;
  };

  struct Overwrite {
    std::size_t launch = 0;
    int input = 0, result = 0;  // Blocks.
  };

  int add_block(Place::Kind kind, std::size_t index, std::size_t bytes);
  void check_size(std::span<const Binding> operands, double flops) const;
  void add_workspace(Launch& launch);
  void bind_outputs();
  void add_mirrors();
  std::vector<std::size_t> share_blocks(std::vector<ArenaBlock>& arena) const;
  void resolve_places();

  const ir::Program& program_;
  const Target& target_;
  const bool fuse_;
  ValueId current_ = absent;
  std::vector<bool> is_output_;
  std::vector<ValueId> fused_into_;
  std::vector<View> views_;
  std::map<std::pair<ValueId, AxisOrder>, View> dense_copies_;
  std::vector<Storage> blocks_;
  std::vector<Overwrite> overwrites_;
  Plan plan_;  // Until `resolve_places`, the index of each place is that of a block.
};

/// For each node, the node whose launch computes it.
std::vector<ValueId> group_elementwise(const ir::Program& program, const Target& target, bool fuse);
/// Adds to those groups each concatenation that is only a part of another.
void group_concatenations(const ir::Program& program, std::vector<ValueId>& groups);
/// Adds to those groups the chains of convolutions that the target runs as one launch.
void group_convolutions(const ir::Program& program, const Target& target,
                        std::vector<ValueId>& groups);

/// `plain`, unless the node is a packed constant.
WeightFormat format_of(const ir::Node& weights);

// Each adds the launches for the current node, whose result is not empty, and gives its view.
View lower_node(Lowering& lowering, const ir::Elementwise& op);
View lower_node(Lowering& lowering, const ir::BitCast& op);
View lower_node(Lowering& lowering, const ir::Opaque& op);
View lower_node(Lowering& lowering, const ir::Call& op);
View lower_node(Lowering& lowering, const ir::Range& op);
View lower_node(Lowering& lowering, const ir::Transpose& op);
View lower_node(Lowering& lowering, const ir::Expand& op);
View lower_node(Lowering& lowering, const ir::Slice& op);
View lower_node(Lowering& lowering, const ir::Unfold& op);
View lower_node(Lowering& lowering, const ir::Concat& op);
View lower_node(Lowering& lowering, const ir::Pad& op);
View lower_node(Lowering& lowering, const ir::Gather& op);
View lower_node(Lowering& lowering, const ir::GatherElements& op);
View lower_node(Lowering& lowering, const ir::GatherND& op);
View lower_node(Lowering& lowering, const ir::Scatter& op);
View lower_node(Lowering& lowering, const ir::Sort& op);
View lower_node(Lowering& lowering, const ir::ChooseToken& op);
View lower_node(Lowering& lowering, const ir::NonZero& op);
View lower_node(Lowering& lowering, const ir::Reduce& op);
View lower_node(Lowering& lowering, const ir::Softmax& op);
View lower_node(Lowering& lowering, const ir::LayerNorm& op);
View lower_node(Lowering& lowering, const ir::Scan& op);
View lower_node(Lowering& lowering, const ir::Fourier& op);
View lower_node(Lowering& lowering, const ir::Matmul& op);
View lower_node(Lowering& lowering, const ir::IntegerProduct& op);
View lower_node(Lowering& lowering, const ir::BlockProduct& op);
View lower_node(Lowering& lowering, const ir::FitRange& op);
View lower_node(Lowering& lowering, const ir::Lookup& op);
View lower_node(Lowering& lowering, const ir::BytePool& op);
View lower_node(Lowering& lowering, const ir::Attention& op);
View lower_node(Lowering& lowering, const ir::Rotation& op);
View lower_node(Lowering& lowering, const ir::CachedAttention& op);
View lower_node(Lowering& lowering, const ir::Recurrence& op);
View lower_node(Lowering& lowering, const ir::Convolution& op);
View lower_node(Lowering& lowering, const ir::Pool& op);
View lower_node(Lowering& lowering, const ir::Resample& op);
View lower_node(Lowering& lowering, const ir::Sample& op);
View lower_node(Lowering& lowering, const ir::PoolIndices& op);
View lower_node(Lowering& lowering, const ir::Fold& op);

}  // namespace headrace::compiler
