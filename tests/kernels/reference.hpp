#pragma once

// The problems, computed in float64 by the plainest loops. Each tolerance follows from the norm of
// the terms behind that result, so it neither hides a wrong term nor fails on cancellation.

#include "kernels/harness.hpp"

namespace headrace::kernels::test {

/// For the floating-point operations with one operand.
double reference_function(ScalarOp op, double x);

/// Sums of products before an epilogue. With `packed`, `b_strides` still describe `b`.
Expected reference_matmul(const MatmulProblem& problem, const Values& a, const Values& b);
Expected reference_convolution(const ConvolutionProblem& problem, const Values& input,
                               const Values& filters);
void apply_epilogue(const Epilogue& epilogue, const Values& bias, const Values& residual,
                    Expected& sums);

Expected reference_pool(const PoolProblem& problem, const Values& input);
/// The result is dense, [batch, head, query, value_depth].
Expected reference_attention(const AttentionProblem& problem, const Values& q, const Values& k,
                             const Values& v, const Values& mask);
Expected reference_reduce(const ReduceProblem& problem, const Values& input);
Expected reference_softmax(const SoftmaxProblem& problem, const Values& input);
Expected reference_layer_norm(const LayerNormProblem& problem, const Values& input,
                              const Values& scale, const Values& bias);
Expected reference_scan(const ScanProblem& problem, const Values& input);

Window square_window(Index size, Index stride = 1, Index padding = 0, Index dilation = 1);
/// Any window that fits an image of at least 9 by 9.
Window random_window();

/// Image sizes with the output that `window` gives, rounding up if `partial_windows`.
ImageSizes image_sizes(Index batch, Index height, Index width, const Window& window,
                       bool partial_windows = false);

}  // namespace headrace::kernels::test
