#include <algorithm>

#include "kernels/filter_packing.hpp"
#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm_tuning.hpp"
#include "kernels/gpu/mirror.hpp"
#include "kernels/gpu/windows.hpp"

namespace headrace::kernels::gpu {
namespace {

// The GEMM's left factor is the im2col matrix, a window to a row. It is never stored: it is read
// from the image as needed.
constexpr std::string_view implicit_gemm = R"(
typedef struct { idx offset, down, right; } Depth;
#define FIND_MATRICES(matrix)
#define FIND_DEPTH(found, depth) {                                                          \
    const idx tap = DIVIDE(depth, group_inputs), tap_row = DIVIDE(tap, window_width);       \
    found.down = tap_row * dilation_y;                                                      \
    found.right = (tap - tap_row * window_width) * dilation_x;                              \
    found.offset = PIXEL(found.down, found.right) + (matrix - tap) * group_inputs + (depth); \
  }
#define A_HAS(row, depth) INSIDE(row, depth.down, depth.right)
#define A_PLACE(row, depth) (row.corner + depth.offset)
#define A_AT(row, depth) x[A_PLACE(row, depth)]
#define A_VALUE(row, depth) VALUE(x, A_PLACE(row, depth))
#define A_MIRROR x_mirror
#define B_AT(depth, column) filters[CHANNEL(column) * k + (depth)]
#define CHANNEL(column) (matrix * n + (column))
#define PLACE(row, column) ((row) * outputs + CHANNEL(column))
)";

// For the kernels that give a thread its own outputs, which are `n` channels of `m` pixels.
constexpr std::string_view own_outputs = R"(
#define MY_COLUMNS LANES
#define COLUMN_OF(j) (output + (j))
#define CHANNEL(column) (column)
#define PLACE(row, column) ((row) * n + (column))
)";

constexpr std::string_view direct_body = R"(
#define MY_ROWS 1
#define LANES 1
#define ROW_OF(i) pixel
  EACH(place);
  const idx pixel = DIVIDE(place, n), output = place - pixel * n;
  const idx first = group_outputs == 1 ? output * group_inputs : output / group_outputs * group_inputs;
  Row window;
  FIND_ROW(window, pixel);
  T sums[1][1] = {{0}};
  for (idx i = 0; i < window_height; ++i) {
    for (idx j = 0; j < window_width; ++j) {
      if (!INSIDE(window, i * dilation_y, j * dilation_x)) continue;
      const idx from = window.corner + PIXEL(i * dilation_y, j * dilation_x) + first;
      const idx tap = (i * window_width + j) * GROUP_INPUTS;
      for (idx input = 0; input < GROUP_INPUTS; ++input) {
        sums[0][0] += x[from + input] * filters[(tap + input) * n + output];
      }
    }
  }
  FINISH
)";

// A thread takes 4 channels of a strip of neighbouring outputs, whose windows share most of their
// inputs. The window's size and its stride along the strip are constants.
constexpr std::string_view depthwise_body = R"(
#define LANES 4
#define ROW_OF(i) (first + (i) < out_width ? pixel + (i) : m)
  typedef RUN_OF(T) Run;
  EACH(position);
  const idx strip = DIVIDE(position * LANES, n), output = position * LANES - strip * n;
  const idx line = DIVIDE(strip, strips), first = (strip - line * strips) * MY_ROWS;
  const idx pixel = line * out_width + first;
  Row window;
  FIND_ROW(window, pixel);
  T sums[MY_ROWS][LANES];
  UNROLL for (int i = 0; i < MY_ROWS; ++i) EACH_LANE sums[i][lane] = 0;
  OVER_ROWS for (int i = 0; i < WINDOW_HEIGHT; ++i) {
    Run taps[WINDOW_WIDTH];
    UNROLL for (int j = 0; j < WINDOW_WIDTH; ++j) {
      taps[j] = *(GLOBAL const Run*)(filters + (i * WINDOW_WIDTH + j) * n + output);
    }
    UNROLL for (int j = 0; j < (MY_ROWS - 1) * STRIDE + WINDOW_WIDTH; ++j) {
      const bool inside = INSIDE(window, i * dilation_y, j);
      Run values = {{0}};
      if (inside) values = *(GLOBAL const Run*)(x + (window.corner + PIXEL(i * dilation_y, j) + output));
      UNROLL for (int each = 0; each < MY_ROWS; ++each) {
        const int tap = j - each * STRIDE;
        if (tap < 0 || tap >= WINDOW_WIDTH || !inside) continue;
        EACH_LANE sums[each][lane] += values.lane[lane] * taps[tap].lane[lane];
      }
    }
  }
  FINISH
)";
constexpr Index widest_depthwise_window = 7;

void offer_depthwise(EmittedKernel& kernel, const KernelCall& call,
                     const ConvolutionProblem& problem) {
  const FilterProblem& filter = problem.filter;
  const Window& window = filter.window;
  const Index channels = filter.output_channels;
  if (filter.dtype != DType::f32 || filter.groups != channels ||
      filter.input_channels != channels || channels % 4 != 0 ||
      std::ranges::max(window.size) > widest_depthwise_window || window.dilation[1] != 1 ||
      window.stride[1] > window.size[1]) {
    return;
  }
  const ImageSizes sizes = problem.sizes;
  const auto emit = [=](Index strip) {
    const Index strips = divide_up(sizes.output[1], strip);
    return KernelCall(call)
        .define("MY_ROWS", strip)
        .define("WINDOW_HEIGHT", window.size[0])
        .define("WINDOW_WIDTH", window.size[1])
        .define("STRIDE", window.stride[1])
        .define("OVER_ROWS", window.size[1] <= 3 ? "UNROLL" : "_Pragma(\"unroll 1\")")
        .divisor("strips", strips)
        .finish_each(depthwise_body, sizes.batch * sizes.output[0] * strips * channels / 4);
  };
  kernel.tuning = {
      .key = fmt::format("depthwise {}x{} {} {}{}", power_of_two(output_pixels(sizes)), channels,
                         describe(window), describe(problem.epilogue), describe(problem.mirrors)),
      .slots = gemm_trial_slots,
      .epilogue = problem.epilogue,
      .columns = channels,
      .terms = product(window.size),
      .mirrors = problem.mirrors};
  for (const Index strip : {2, 4, 1}) {
    kernel.tuning.candidates.push_back(
        {fmt::format("depthwise convolution {}x4", strip), [=] { return Method{{emit(strip)}}; }});
  }
}

Index input_elements(const ConvolutionProblem& problem) {
  return problem.sizes.batch * product(problem.sizes.input) * problem.filter.input_channels;
}

// cuDNN pads both ends alike. That gives the same result if it gives the same size.
std::optional<LibraryForm> library_form(const ConvolutionProblem& problem, const GemmSizes& sizes) {
  const FilterProblem& filter = problem.filter;
  const Window& window = filter.window;
  const ImageSizes& images = problem.sizes;
  if (filter.groups != 1) return std::nullopt;
  const Index elements = input_elements(problem);
  if (product(window.size) == 1 && product(window.stride) == 1 &&
      window.pad_begin == Window().pad_begin && images.input == images.output) {
    return {{driver::GemmShape{1, sizes.m, sizes.n, sizes.k, {false, sizes.k}, {true, sizes.k}},
             elements}};
  }
  for (const int axis : {0, 1}) {
    const Index room = images.input[axis] + 2 * window.pad_begin[axis] -
                       (window.size[axis] - 1) * window.dilation[axis] - 1;
    if (room < 0 || room / window.stride[axis] + 1 != images.output[axis]) return std::nullopt;
  }
  return {{driver::ConvolutionShape{images.batch, filter.input_channels, sizes.n, 1, images.input,
                                    images.output, window.size, window.stride, window.dilation,
                                    window.pad_begin},
           elements}};
}

}  // namespace

// Null for a type that the convolution will not take either, so that both run on the same device.
KernelPointer make_kernel(const FilterProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  return make_kernel(gpu_filter_packing(problem), target);
}

KernelPointer make_kernel(const ConvolutionProblem& problem, const EmitTarget& target) {
  const FilterProblem& filter = problem.filter;
  if (!supports(target, filter.dtype)) return nullptr;
  const Index group_inputs = filter.input_channels / filter.groups;
  const GemmSizes sizes{filter.groups, output_pixels(problem.sizes),
                        filter.output_channels / filter.groups, terms_per_output(filter)};
  KernelCall call(target, "convolution",
                  std::max(reach_of(filter.input_channels, filter.window, problem.sizes),
                           std::max(sizes.m, sizes.k) * filter.output_channels));
  declare_factors(call, filter.dtype, filter.format.storage);
  add_windows(call, GemmSlots::input, filter.input_channels, filter.window, problem.sizes);
  call.input("filters", "W", {GemmSlots::weights}).divisor("group_inputs", group_inputs);
  add_epilogue(call, filter.dtype, problem.epilogue, problem.mirrors);

  if (filter.format.layout == WeightFormat::Layout::outputs_first) {
    call.index("outputs", filter.output_channels).declare(implicit_gemm);
    declare_values(call, problem.mirrors);
    add_mirror(call, "x", GemmSlots::input, problem.mirrors);
    const auto weights_in_run = static_cast<Index>(16 / size_of(filter.format.storage));
    return make_gemm({"convolution",
                      target,
                      call,
                      sizes,
                      filter.dtype,
                      filter.format.storage,
                      problem.rounded,
                      problem.epilogue,
                      {true, group_inputs % 4 == 0},
                      {true, sizes.k % weights_in_run == 0},
                      problem.mirrors,
                      group_inputs % mirror_run == 0,
                      input_elements(problem)},
                     describe(filter.window), library_form(problem, sizes));
  }
  call.declare(own_outputs).index("m", sizes.m).divisor("n", filter.output_channels);
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = group_inputs == 1 ? "depthwise convolution" : "direct convolution"});
  if (filter.dtype == DType::f32) kernel->mirrors.output = GemmSlots::output;
  offer_depthwise(*kernel, call, problem);
  kernel->steps = {call.define("GROUP_INPUTS", group_inputs == 1 ? "1" : "group_inputs")
                       .index("group_outputs", sizes.n)
                       .finish_each(direct_body, sizes.m * filter.output_channels)};
  return kernel;
}

}  // namespace headrace::kernels::gpu
