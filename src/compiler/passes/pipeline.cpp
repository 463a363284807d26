#include "compiler/passes/pipeline.hpp"

#include "compiler/passes/packing.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {
namespace {

// Folding runs a node's kernels, so whatever a rule adds must be made fit for them first.
void sweep(ir::Program& program, std::vector<Rewriter::Rule> rules) {
  rules.insert(rules.begin(), {resolve_control, resolve_shapes, widen_halves, widen});
  Rewriter::sweep(program, std::move(rules));
}

}  // namespace

void prepare_program(ir::Program& program, bool optimize, const Target& target,
                     std::size_t threads) {
  if (!optimize) return;
  if (target.has_kernel({ir::Recurrence{}})) choose_cpu_forms(program);
  if (has_halves(program)) {
    relax_casts(program);
    // Before any folding, so that layers which share a weight share its widened form.
    sweep(program, {merge_duplicates()});
  }
  FoldBudget budget(program);
  // Room to widen or rearrange a weight, but not to write out a large broadcast.
  const Rewriter::Rule fold = fold_constants(budget, std::size_t{1} << 20, 2);
  sweep(program, {simplify, fold, merge_duplicates()});
  sweep(program, {simplify, fold, recognize_gelu, recognize_layer_norm, absorb_layer_norm_affine,
                  absorb_channel_affine});
  sweep(program, {absorb_activation});
  sweep(program, {fold, merge_projections(program)});
  Packer packer;
  sweep(program, {pack_weights(target, packer), prepare_loops(target)});
  packer.finish(threads);
}

void specialize_program(ir::Program& program, bool optimize, const Target& /*target*/) {
  FoldBudget budget(program);
  if (!optimize) {
    relax_casts(program);
    return sweep(program, {fold_shape_operands(budget, program)});
  }
  // Each cached plan keeps what is folded here, so only small values are.
  const Rewriter::Rule fold = fold_constants(budget, std::size_t{16} << 10, 0);
  sweep(program, {simplify, merge_duplicates(), fold});
  sweep(program,
        {recognize_gelu, recognize_layer_norm, absorb_layer_norm_affine, recognize_attention});
  // Last, since a mask added to attention scores would pass for a residual.
  sweep(program, {simplify, fold, absorb_channel_affine, absorb_residual, absorb_activation});
}

}  // namespace headrace::compiler
