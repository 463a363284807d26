#include "compiler/passes/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "compiler/passes/match.hpp"
#include "compiler/passes/packing.hpp"
#include "compiler/passes/rules.hpp"
#include "graph/print.hpp"
#include "headrace/executable.hpp"

namespace headrace::compiler {
namespace {

/// Runs passes over one program. A pass is one sweep of some rules, and has a name to be shown by.
class Passes {
 public:
  Passes(ir::Program& program, const CompileOptions& options, const Target& target)
      : program_(program),
        options_(options),
        kernels_{options.optimize ? &target : nullptr,
                 std::ranges::any_of(program.nodes, [](const ir::Node& node) {
                   return node.origin->is_gradient;
                 })} {}

  // Folding runs a node's kernels, so whatever a rule adds must be made fit for them first.
  void run(std::string_view name, std::vector<Rewriter::Rule> rules) {
    rules.insert(rules.begin(), [this](Rewriter& rewriter, ValueId id) {
      if (rewriter[id].operands.empty()) return absent;
      ValueId result = resolve_composites(rewriter, id, kernels_);
      for (const auto rule : {resolve_control, resolve_shapes, widen_halves, widen}) {
        if (result == absent) result = rule(rewriter, id);
      }
      return result;
    });
    sweep(std::move(rules));
    show(name);
  }

  /// Runs before `relax_casts`, which cannot see what a composite does with its operands.
  void decompose() {
    if (std::ranges::any_of(program_.nodes, &ir::Node::is<ir::Composite>))
      sweep({[this](Rewriter& rewriter, ValueId id) {
        return resolve_composites(rewriter, id, kernels_);
      }});
    show("decompose");
  }

  /// Adds the rules for a program in bytes, if this is one and the target has the kernels.
  std::vector<Rewriter::Rule> with_byte_rules(std::vector<Rewriter::Rule> rules) const {
    const auto gives_bytes = [](const ir::Node& node) { return is_byte(node.type.dtype); };
    if (kernels_.target->has_kernel({ir::IntegerProduct{}}) &&
        std::ranges::any_of(program_.nodes, gives_bytes))
      rules.insert(rules.end(), {absorb_requantization, stay_in_bytes});
    return rules;
  }

  bool has_gradients() const { return kernels_.has_gradients; }
  void keep_quantization(bool keep) { kernels_.keeps_quantization = keep; }

  void show(std::string_view name) const {
    if (options_.after_pass) options_.after_pass(name, ir::print(program_));
  }

 private:
  void sweep(std::vector<Rewriter::Rule> rules) {
    Rewriter::sweep(program_, std::move(rules), std::exchange(infer_, Rewriter::Infer::changed));
  }

  ir::Program& program_;
  const CompileOptions& options_;
  KernelChoice kernels_;
  Rewriter::Infer infer_ = Rewriter::Infer::all;
};

}  // namespace

void prepare_program(ir::Program& program, const CompileOptions& options, const Target& target,
                     std::size_t threads) {
  Passes passes(program, options, target);
  passes.show("build");
  if (!options.optimize) return;
  passes.keep_quantization(true);
  passes.decompose();
  if (has_halves(program)) {
    relax_casts(program);
    // Before any folding, which would widen the weights.
    passes.run("widen", {keep_half_weights, merge_duplicates()});
  }
  FoldBudget budget(program);
  // Room to widen or rearrange a weight, but not to write out a large broadcast.
  const Rewriter::Rule fold = fold_constants(budget, std::size_t{1} << 20, 2);
  passes.run("fold", {simplify, fold, merge_duplicates()});
  if (std::ranges::any_of(program.nodes, is_quantization)) {
    const auto integer_kernel = [&target](Rewriter& rewriter, ValueId id) {
      return choose_integer_kernel(rewriter, id, target);
    };
    passes.run("quantize", {simplify, fold, integer_kernel, look_through_weights,
                            multiply_by_blocks(passes.has_gradients()), merge_duplicates()});
  }
  passes.keep_quantization(false);
  passes.run("recognize", passes.with_byte_rules({simplify, fold, recognize_lookup, recognize_gelu,
                                                  recognize_layer_norm, absorb_layer_norm_affine,
                                                  absorb_channel_affine}));
  passes.run("activations", {absorb_activation});
  passes.run("projections", {fold, merge_projections(program), merge_duplicates()});
  Packer packer;
  passes.run("pack", {pack_weights(target, packer), prepare_loops(target)});
  packer.finish(threads);
}

void specialize_program(ir::Program& program, const CompileOptions& options, const Target& target) {
  Passes passes(program, options, target);
  FoldBudget budget(program);
  if (!options.optimize) {
    passes.decompose();
    relax_casts(program);
    return passes.run("specialize", {fold_shape_operands(budget, program)});
  }
  // Each cached plan keeps what is folded here, so only small values are.
  const Rewriter::Rule fold = fold_constants(budget, std::size_t{16} << 10, 0);
  passes.run("specialize", {simplify, merge_duplicates(), fold});
  std::vector<Rewriter::Rule> attention{recognize_gelu, recognize_layer_norm,
                                        absorb_layer_norm_affine, recognize_attention};
  if (target.traits().has_flash_attention)
    attention.insert(attention.end(), {absorb_causal_mask, absorb_repeated_heads});
  passes.run("attention", std::move(attention));
  // Last, since a mask added to attention scores would pass for a residual.
  passes.run("epilogues",
             passes.with_byte_rules({simplify, fold, fuse_block_rows(target), absorb_channel_affine,
                                     absorb_residual, absorb_activation}));
}

}  // namespace headrace::compiler
