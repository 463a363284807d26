// Convolution and pooling, on images whose channels are last.

#include <algorithm>

#include "kernels/filter_packing.hpp"
#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm.hpp"

namespace headrace::kernels::gpu {
namespace {

// With fewer outputs than this in a group, most of a product's tile would be empty.
constexpr Index least_tiled_outputs = 8;
// The library needs every window written out. Past this size, that costs more than it gains.
constexpr Index max_unfolded_bytes = Index{256} << 20;

// A `Row` is the window of one output pixel: its image, and its corner there.
constexpr std::string_view window_code = R"(
typedef struct { idx image, top, left; } Row;
#define FIND_ROW(found, pixel) {                                        \
    const idx line = (uidx)(pixel) / (uidx)out_width;                   \
    const idx image = (uidx)line / (uidx)out_height;                    \
    found.image = image * height * width * channels;                    \
    found.top = (line - image * out_height) * stride_y - pad_top;       \
    found.left = ((pixel) - line * out_width) * stride_x - pad_left;    \
  }
#define TAP_Y(found, i) (found.top + (i) * dilation_y)
#define TAP_X(found, j) (found.left + (j) * dilation_x)
#define INSIDE(found, i, j) \
  ((uidx)TAP_Y(found, i) < (uidx)height && (uidx)TAP_X(found, j) < (uidx)width)
#define TAP(found, i, j, channel) \
  x[found.image + (TAP_Y(found, i) * width + TAP_X(found, j)) * channels + (channel)]
)";

// The product's left factor is the windows, one to a row. It is read from the image as needed.
constexpr std::string_view unfolding = R"(
#define TAP_OF(depth) ((idx)((uidx)(depth) / (uidx)group_inputs))
#define I_OF(depth) ((idx)((uidx)TAP_OF(depth) / (uidx)window_width))
#define J_OF(depth) (TAP_OF(depth) - I_OF(depth) * window_width)
#define CHANNEL_OF(depth) (matrix * group_inputs + (depth) - TAP_OF(depth) * group_inputs)
#define A_AT(found, depth) \
  (INSIDE(found, I_OF(depth), J_OF(depth)) ? TAP(found, I_OF(depth), J_OF(depth), CHANNEL_OF(depth)) : (T)0)
)";

constexpr std::string_view implicit_product = R"(
#define A_ALONG_K 1
#define B_ALONG_K 0
#define FIND_MATRICES(matrix)
#define B_AT(depth, column) filters[(depth) * outputs + matrix * n + (column)]
#define STORE(sum, row, column) \
  FINISH(sum, matrix * n + (column), (row) * outputs + matrix * n + (column))
)";

// A thread moves a run of one tap's channels. The library's operands are aligned for that.
constexpr std::string_view unfold_body = R"(
  typedef RUN_OF(T) Run;
  EACH(run);
  const idx matrix = 0, pixel = (uidx)(run * LANES) / (uidx)k, depth = run * LANES - pixel * k;
  const idx i = I_OF(depth), j = J_OF(depth);
  Row window;
  FIND_ROW(window, pixel);
  Run values = {{0}};
  if (INSIDE(window, i, j)) values = *(GLOBAL const Run*)&TAP(window, i, j, CHANNEL_OF(depth));
  ((GLOBAL Run*)y)[run] = values;
)";

constexpr std::string_view direct_body = R"(
  EACH(place);
  const idx pixel = (uidx)place / (uidx)outputs, output = place - pixel * outputs;
  const idx first = group_outputs == 1 ? output * group_inputs : output / group_outputs * group_inputs;
  Row window;
  FIND_ROW(window, pixel);
  T sum = 0;
  for (idx i = 0; i < window_height; ++i) {
    for (idx j = 0; j < window_width; ++j) {
      if (!INSIDE(window, i, j)) continue;
      const idx tap = (i * window_width + j) * GROUP_INPUTS;
      for (idx input = 0; input < GROUP_INPUTS; ++input) {
        sum += TAP(window, i, j, first + input) * filters[(tap + input) * outputs + output];
      }
    }
  }
  FINISH(sum, output, place);
)";

constexpr std::string_view pool_body = R"(
  EACH(place);
  const idx pixel = (uidx)place / (uidx)channels, channel = place - pixel * channels;
  Row window;
  FIND_ROW(window, pixel);
  T result = largest ? -ENDLESS : 0;
  idx terms = 0;
  for (idx i = 0; i < window_height; ++i) {
    for (idx j = 0; j < window_width; ++j) {
      if (INSIDE(window, i, j)) {
        const T value = TAP(window, i, j, channel);
        result = !largest ? result + value : value > result || value != value ? value : result;
        ++terms;
      } else if (TAP_Y(window, i) < counted_height && TAP_X(window, j) < counted_width) {
        terms += count_padding;
      }
    }
  }
  y[place] = largest ? result : QUOTIENT(result, (T)terms);
)";

// A call that reads windows of the input `x`. `other_reach` is that of its other operands.
Call window_call(const Target& target, const char* name, DType dtype, Index channels,
                 const Window& window, const ImageSizes& sizes, Index other_reach) {
  Index reach = std::max(other_reach, sizes.batch * product(sizes.input) * channels);
  for (const int axis : {0, 1}) {
    reach = std::max(reach, sizes.output[axis] * window.stride[axis] + window.pad_begin[axis] +
                                window.size[axis] * window.dilation[axis]);
  }
  Call call(target, name, reach);
  call.define("T", stored_type(dtype))
      .declare(window_code)
      .input("x", "T", {0})
      .index("channels", channels)
      .index("height", sizes.input[0])
      .index("width", sizes.input[1])
      .index("out_height", sizes.output[0])
      .index("out_width", sizes.output[1])
      .index("window_height", window.size[0])
      .index("window_width", window.size[1])
      .index("stride_y", window.stride[0])
      .index("stride_x", window.stride[1])
      .index("dilation_y", window.dilation[0])
      .index("dilation_x", window.dilation[1])
      .index("pad_top", window.pad_begin[0])
      .index("pad_left", window.pad_begin[1]);
  return call;
}

void offer_library(Kernel& kernel, const ConvolutionProblem& problem, const Target& target,
                   const ProductSizes& sizes) {
  const FilterProblem& filter = problem.filter;
  LibraryPath path{
      .name = "library convolution",
      .shape = {1, sizes.m, sizes.n, sizes.k, {.leading = sizes.k}, {.leading = sizes.n}},
      .a = {0},
      .b = {1}};
  const Window& window = filter.window;
  const bool pointwise = product(window.size) == 1 && product(window.stride) == 1 &&
                         window.pad_begin == Window().pad_begin &&
                         problem.sizes.input == problem.sizes.output;
  if (!pointwise) {
    const Index count = sizes.m * sizes.k;
    if (count > max_unfolded_bytes / 4) return;
    const Index lanes = filter.input_channels % 4 == 0 ? 4 : 1;
    path.a = {Operand::workspace};
    path.before = window_call(target, "unfold", DType::f32, filter.input_channels, window,
                              problem.sizes, count)
                      .declare(unfolding)
                      .define("LANES", lanes)
                      .output("y", "T", path.a)
                      .index("group_inputs", filter.input_channels)
                      .index("k", sizes.k)
                      .finish_each(unfold_body, count / lanes);
    kernel.workspace_bytes = 4 * count;
  }
  add_library_path(kernel, std::move(path), target, problem.epilogue);
}

}  // namespace

// Null for a type that the convolution will not take either, so that both run on the same device.
KernelPointer make_kernel(const FilterProblem& problem, const Target& target) {
  return supports(target, problem.dtype) ? make_kernel(filter_packing(problem), target) : nullptr;
}

KernelPointer make_kernel(const ConvolutionProblem& problem, const Target& target) {
  const FilterProblem& filter = problem.filter;
  if (!supports(target, filter.dtype)) return nullptr;
  const Index group_inputs = filter.input_channels / filter.groups;
  const ProductSizes sizes{filter.groups, output_pixels(problem.sizes),
                           filter.output_channels / filter.groups,
                           product(filter.window.size) * group_inputs};
  Call call = window_call(target, "convolution", filter.dtype, filter.input_channels, filter.window,
                          problem.sizes, std::max(sizes.m, sizes.k) * filter.output_channels);
  call.input("filters", "T", {1})
      .index("outputs", filter.output_channels)
      .index("group_inputs", group_inputs);
  add_epilogue(call, filter.dtype, problem.epilogue);

  if (sizes.n < least_tiled_outputs || sizes.k == 0) {
    return single_step(group_inputs == 1 ? "depthwise convolution" : "direct convolution",
                       call.define("GROUP_INPUTS", group_inputs == 1 ? "1" : "group_inputs")
                           .index("group_outputs", sizes.n)
                           .finish_each(direct_body, sizes.m * filter.output_channels));
  }
  call.declare(unfolding).declare(implicit_product);
  auto kernel = std::make_unique<Kernel>(tiled_product(target, "tiled convolution", call, sizes));
  if (filter.groups == 1 && suits_library(target, filter.dtype, sizes)) {
    offer_library(*kernel, problem, target, sizes);
  }
  return kernel;
}

KernelPointer make_kernel(const PoolProblem& problem, const Target& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  const Index count = output_pixels(problem.sizes) * problem.channels;
  return single_step(
      "pool",
      window_call(target, "pool", problem.dtype, problem.channels, problem.window, problem.sizes,
                  count)
          .output("y", "T", {1})
          .integer("largest", problem.kind == PoolProblem::Kind::max ? 1 : 0)
          .integer("count_padding", problem.kind == PoolProblem::Kind::average_with_padding ? 1 : 0)
          .index("counted_height", problem.sizes.input[0] + problem.window.pad_end[0])
          .index("counted_width", problem.sizes.input[1] + problem.window.pad_end[1])
          .finish_each(pool_body, count));
}

}  // namespace headrace::kernels::gpu
