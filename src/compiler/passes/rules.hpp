#pragma once

// Every rewrite. A rule matches by structure, and checks each condition that makes it valid with
// what is known so far; one that cannot tell yet gets another chance when the shapes are known.

#include <cstddef>

#include "compiler/passes/pipeline.hpp"
#include "compiler/passes/rewriter.hpp"

namespace headrace::compiler {

class Packer;

// decompose.cpp

struct KernelChoice {
  const Target* target = nullptr;  ///< If null, every composite is decomposed.
  /// A gradient reads an attention's probabilities. So in a program that has any, attention is
  /// decomposed, and `recognize_attention` fuses what no gradient reads.
  bool has_gradients = false;
  /// Quantisation's composites are left for the rules of the pass `quantize` to match.
  bool keeps_quantization = false;
};

/// Whether the node is one of quantisation's composites.
bool is_quantization(const ir::Node& node);

/// Gives a composite to a kernel of the target if one fits, and else decomposes it, as soon as
/// enough is known of its operands.
ValueId resolve_composites(Rewriter& rewriter, ValueId id, const KernelChoice& choice);

// image_kernels.cpp

/// For a resize, a sampling, a col2im or the places of a pool's maxima. Gives `absent` for any
/// other node, and where no kernel fits.
ValueId choose_image_kernel(Rewriter& rewriter, ValueId id, const Target& target);

// compact_weights.cpp, block_weights.cpp

/// Transposes, reshapes and gathers quantised weights, instead of the floats that they stand for.
ValueId look_through_weights(Rewriter& rewriter, ValueId id);
/// Whether the node is a constant of narrow elements, and too large to be widened by folding.
bool is_worth_keeping_compact(const ir::Node& node);
/// Makes a `BlockMatmul` of a product with dequantised weights of up to 8 bits.
Rewriter::Rule multiply_by_blocks(bool has_gradients);

// legalize.cpp: what no kernel does directly. These run even with optimisation off.

/// Turns a shape that is known into a constant, and removes the checks that have passed.
ValueId resolve_shapes(Rewriter& rewriter, ValueId id);
/// Computes in a wider type where a kernel family lacks the node's integer type.
ValueId widen(Rewriter& rewriter, ValueId id);

// halves.cpp

/// Keeps the values between f16 and bf16 nodes in f32. It runs even with optimisation off.
ValueId widen_halves(Rewriter& rewriter, ValueId id);
/// Makes a cast to 16 bits implicit if it feeds arithmetic and nothing that depends on its
/// rounding. ONNX Runtime's converter wraps such casts around each operator that it leaves in f32.
void relax_casts(ir::Program& program);
bool has_halves(const ir::Program& program);
/// Has a matmul or a convolution read constant 16-bit weights without the cast that widens them,
/// which folding would write out.
ValueId keep_half_weights(Rewriter& rewriter, ValueId id);
/// Puts that cast back, since kernels read 16-bit weights only if they are packed. Gives `absent`
/// for any other node.
ValueId widen_weights(Rewriter& rewriter, ValueId id);
/// Adds a matmul or a convolution whose weights may have 16 bits.
ValueId add_product(ir::Builder& builder, ir::Op op, std::vector<ValueId> operands);

// control.cpp

/// Takes the branch of a condition that is known. It runs even with optimisation off.
ValueId resolve_control(Rewriter& rewriter, ValueId id);
/// Does to a loop's body what `prepare_program` does.
Rewriter::Rule prepare_loops(const Target& target);

// fold.cpp

/// The bytes that folding may still produce in one program. What is past it is left to the run,
/// where the context's memory limit holds.
class FoldBudget {
 public:
  explicit FoldBudget(const ir::Program& program);
  bool take(std::size_t bytes);

 private:
  std::size_t left_;
};

/// Computes nodes whose operands are all constants, if the result has at most `free_bytes` more
/// than `growth` times their size. Unless `growth` is 0, a cast is computed whatever its size.
Rewriter::Rule fold_constants(FoldBudget& budget, std::size_t free_bytes, std::size_t growth);
/// Computes only the constant nodes that some shape depends on.
Rewriter::Rule fold_shape_operands(FoldBudget& budget, const ir::Program& program);

// simplify.cpp

/// Removes nodes that change nothing, and merges chains of reshapes or of transposes.
ValueId simplify(Rewriter& rewriter, ValueId id);
/// Replaces a node by an earlier one that computes the same.
Rewriter::Rule merge_duplicates();

// recognize_*.cpp: operators that exporters spell out.

ValueId recognize_gelu(Rewriter& rewriter, ValueId id);
/// Makes a gather of a product of one-hot rows with a constant.
ValueId recognize_lookup(Rewriter& rewriter, ValueId id);
/// Also the root-mean-square norm.
ValueId recognize_layer_norm(Rewriter& rewriter, ValueId id);
ValueId absorb_layer_norm_affine(Rewriter& rewriter, ValueId id);
ValueId recognize_attention(Rewriter& rewriter, ValueId id);
/// Why `ir::Attention` cannot take operands of these sizes, or nothing. The keys are transposed.
std::string_view attention_obstacle(const Indices& q, const Indices& k, const Indices& v,
                                    const Indices& mask);

// flash_attention.cpp: for a target that `has_flash_attention`.

ValueId absorb_causal_mask(Rewriter& rewriter, ValueId id);
ValueId absorb_repeated_heads(Rewriter& rewriter, ValueId id);

// integer_kernels.cpp, requantize.cpp, bytes.cpp: for a target that has `ir::IntegerProduct`,
// except that every target gets a `BlockProduct` for a `BlockMatmul`.

/// For one of quantisation's composites, or a product of dequantised values.
ValueId choose_integer_kernel(Rewriter& rewriter, ValueId id, const Target& target);
ValueId absorb_requantization(Rewriter& rewriter, ValueId id);
ValueId stay_in_bytes(Rewriter& rewriter, ValueId id);

// epilogue.cpp: work that a matmul or a convolution does as it stores.

/// Per-channel shifts go into the bias, and constant per-channel factors into constant weights.
/// This is also how a batch norm is folded.
ValueId absorb_channel_affine(Rewriter& rewriter, ValueId id);
ValueId absorb_residual(Rewriter& rewriter, ValueId id);
ValueId absorb_activation(Rewriter& rewriter, ValueId id);

// block_rows.cpp: what a block-quantised product of few rows does besides, if the target can.

/// Takes in the root-mean-square norm before it, and a second product that its activation gates.
Rewriter::Rule fuse_block_rows(const Target& target);

// projections.cpp, weights.cpp

/// Makes one product of those that project one value into attention heads.
Rewriter::Rule merge_projections(const ir::Program& program);
/// Puts constant matrices and filters into the kernels' own form, once `packer` has finished.
Rewriter::Rule pack_weights(const Target& target, Packer& packer);

}  // namespace headrace::compiler
