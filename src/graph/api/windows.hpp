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
/// The reverse, for known sizes: each element is the sum of the taps that would read it.
Value fold(const Value& windows, Index axis, const ir::Window::Axis& window);
/// Puts `step - 1` zeros after each element of `axis`. The sizes must be known.
Value spaced_out(const Value& x, Index axis, Index step);

}  // namespace headrace::compose
