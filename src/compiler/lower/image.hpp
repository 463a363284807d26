#pragma once

// What a convolution's own launch and a chain share. A product of bytes counts as a convolution: a
// matmul of them is a pointwise one, over one row of pixels.

#include <deque>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {

kernels::ConvolutionProblem convolution_problem(const ir::Program& program, const ir::Node& node);
double convolution_flops(const ir::Program& program, const ir::Node& node);

/// Whether the convolution's filters are packed for an output that has its channels first.
inline bool is_planar(const ir::Program& program, const ir::Node& node) {
  return format_of(program[node.operands[1]]).layout == WeightFormat::Layout::planes;
}

/// Lowers the current node, a pool, one axis at a time if that is faster than window by window.
std::optional<View> lower_separable_pool(Lowering& lowering, const ir::Pool& op);

/// The operands of a launch of convolutions.
class ConvolutionBindings {
 public:
  /// Adds the slots of one more stage. `input` and `output` have no block between stages.
  void add(Lowering& lowering, const ir::Node& node, View input, View filters, View output,
           bool all_slots);
  std::span<const Binding> all() const { return bindings_; }

 private:
  std::deque<View> views_;
  std::vector<Binding> bindings_;
};

/// For a current node that ends a chain.
View lower_convolution_chain(Lowering& lowering);
/// Says why the latest launch, if it is a depthwise convolution, is in no chain.
void explain_unchained(Lowering& lowering);

}  // namespace headrace::compiler
