#pragma once

// Sliding windows over any number of spatial axes, on kernels that know one or two.

#include "graph/api/compose.hpp"

namespace headrace::compose {

/// `bias` may be null.
Value convolve(const Value& x, const Value& filters, const Value& bias, const ir::Window& window,
               Index groups);
Value pool(const Value& x, const ir::Pool& op);

/// The position that each tap of each window reads, as [output, size]. It may lie in the padding.
Indices tap_positions(const ir::Window::Axis& axis);
/// Spreads `axis` into [output, size], with `fill` for the padding.
Value unfold(const Value& x, Index axis, const ir::Window::Axis& window, const Operand& fill = 0);

}  // namespace headrace::compose
