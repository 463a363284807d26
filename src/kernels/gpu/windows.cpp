#include "kernels/gpu/windows.hpp"

#include <algorithm>
#include <limits>

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view window_code = R"(
typedef struct { idx corner, top, left; } Row;
#define PIXEL(down, right) (((down) * width + (right)) * channels)
#define FIND_ROW(found, pixel) {                                             \
    const idx out_line = DIVIDE(pixel, out_width);                           \
    const idx image = DIVIDE(out_line, out_height);                          \
    found.top = (out_line - image * out_height) * stride_y - pad_top;        \
    found.left = ((pixel) - out_line * out_width) * stride_x - pad_left;     \
    found.corner = PIXEL(image * height + found.top, found.left);            \
  }
#define INSIDE(found, down, right) \
  ((uidx)(found.top + (down)) < (uidx)height && (uidx)(found.left + (right)) < (uidx)width)
)";

}  // namespace

void add_windows(KernelCall& call, Slot image, Index channels, const Window& window,
                 const ImageSizes& sizes) {
  call.declare(window_code)
      .input("x", "T", {image})
      .divisor("channels", channels)
      .index("height", sizes.input[0])
      .index("width", sizes.input[1])
      .divisor("out_height", sizes.output[0])
      .divisor("out_width", sizes.output[1])
      .index("window_height", window.size[0])
      .divisor("window_width", window.size[1])
      .index("stride_y", window.stride[0])
      .index("stride_x", window.stride[1])
      .index("dilation_y", window.dilation[0])
      .index("dilation_x", window.dilation[1])
      .index("pad_top", window.pad_begin[0])
      .index("pad_left", window.pad_begin[1]);
}

// In doubles, since a file may ask for any stride and padding.
Index reach_of(Index channels, const Window& window, const ImageSizes& sizes) {
  const auto extent = [&](int axis) {
    return 1.0 * sizes.output[axis] * window.stride[axis] + 1.0 * window.pad_begin[axis] +
           1.0 * window.size[axis] * window.dilation[axis];
  };
  const double lines = 1.0 * sizes.batch * sizes.input[0] + extent(0);
  const double pixels = lines * std::max<Index>(sizes.input[1], 1) + extent(1);
  return static_cast<Index>(std::min(pixels * std::max<Index>(channels, 1), 0x1p62));
}

std::string describe(const Window& window) {
  return fmt::format("window {}x{} stride {}x{} dilation {}x{}", window.size[0], window.size[1],
                     window.stride[0], window.stride[1], window.dilation[0], window.dilation[1]);
}

}  // namespace headrace::kernels::gpu
