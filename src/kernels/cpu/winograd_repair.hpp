#pragma once

// Winograd's transforms mix the pixels of a patch, so each output takes on the rounding error of
// the largest of them, and any NaN or infinity, though its own window may not hold that pixel.

#include <array>
#include <span>
#include <vector>

#include "kernels/cpu/winograd_filters.hpp"

namespace headrace::kernels::cpu {

/// One patch of a Winograd convolution.
struct WinogradPatch {
  Index size = 0;
  std::span<const float* const> pixels;  ///< Its (size + 2)^2 input pixels.
  Index rows = 0, columns = 0;           ///< How many of its outputs lie inside the image.
  Index first_output = 0, width = 0;     ///< In the output image, in pixels.
};

/// Finds the outputs that the rest of their patch may have made inexact, and makes them again as
/// plain sums, from the taps that the packed filters hold. It serves one tile.
class WinogradRepair {
 public:
  explicit WinogradRepair(const WinogradFilters& filters)
      : filters_(filters), layout_(filters.layout) {}

  void inspect(const WinogradPatch& patch);
  bool done() const { return inexact_.empty() || panel_ == layout_.count(); }
  /// Does about a tile's worth of the repair. Uses the scratch slots `pointers`, `left` and
  /// `right`.
  void advance(const void* packed, const Destination& destination);

 private:
  static constexpr Index taps = WinogradFilters::taps;

  struct Output {
    Index pixel = 0;
    std::array<const float*, taps> window{};
  };

  const WinogradFilters& filters_;
  const Panels& layout_;
  std::vector<Output> inexact_;
  Index panel_ = 0, channel_ = 0;  // How far the repair has come.
  std::vector<float> sums_;        // [output, column of that panel]
};

}  // namespace headrace::kernels::cpu
