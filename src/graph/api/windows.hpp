#pragma once

// Sliding windows over any number of spatial axes, on kernels that know one or two.

#include <functional>

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// `bias` may be null.
Value convolve(const Value& x, const Value& filters, const Value& bias, const ir::Window& window,
               Index groups);
Value pool(const Value& x, const ir::Pool& op);

/// (x, filters, optional bias), with any number of spatial axes. The filters are rearranged as soon
/// as their own sizes are known, so that they are packed once.
struct VolumeConvolution {
  ir::Window window;
  Index groups = 1;

  static bool is_ready(const ir::Operands& in) { return in[1].is_static(); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(VolumeConvolution, window, groups);
};

using PlanarConvolution =
    std::function<Value(const Value& x, const Value& filters, const ir::Window& window)>;
/// Computes a convolution of any rank with one call of `planar`, over two axes or fewer. The
/// filters' sizes must be known. The other axes are padded with the scalar `padding`, or with 0 if
/// it is null.
Value convolve_planes(const Value& x, const Value& filters, const ir::Window& window,
                      const Value& padding, const PlanarConvolution& planar);

/// The position that each tap of each window reads, as [output, size]. It may lie in the padding.
Indices tap_positions(const ir::Window::Axis& axis);
/// Spreads `axis` into [output, size], with `fill` for the padding.
Value unfold(const Value& x, Index axis, const ir::Window::Axis& window, const Operand& fill = 0);
/// The reverse, for known sizes: each element is the sum of the taps that would read it.
Value fold(const Value& windows, Index axis, const ir::Window::Axis& window);
/// Puts `step - 1` zeros after each element of `axis`. The sizes must be known.
Value spaced_out(const Value& x, Index axis, Index step);

}  // namespace headrace::compose
