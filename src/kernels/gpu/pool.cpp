#include <algorithm>

#include "kernels/gpu/mirror.hpp"
#include "kernels/gpu/windows.hpp"

namespace headrace::kernels::gpu {
namespace {

// The loops over a window of up to this many taps are unrolled, and its loads are then in flight
// together.
constexpr Index most_unrolled_pool_taps = 25;

// A thread takes a run of one pixel's channels.
constexpr std::string_view pool_body = R"(
  typedef RUN_OF(T) Run;
  EACH(run);
  const idx pixel = DIVIDE(run * LANES, channels), channel = run * LANES - pixel * channels;
  Row window;
  FIND_ROW(window, pixel);
  Run nothing, results;
  UNROLL for (int lane = 0; lane < LANES; ++lane) nothing.lane[lane] = largest ? -INF : 0;
  results = nothing;
  idx terms = 0;
  OVER_TAPS for (idx i = 0; i < WINDOW_HEIGHT; ++i) {
    OVER_TAPS for (idx j = 0; j < WINDOW_WIDTH; ++j) {
      const idx down = i * dilation_y, right = j * dilation_x;
      const bool inside = INSIDE(window, down, right);
      Run values = nothing;
      if (inside) values = *(GLOBAL const Run*)(x + (window.corner + PIXEL(down, right) + channel));
      UNROLL for (int lane = 0; lane < LANES; ++lane) {
        const T value = values.lane[lane], result = results.lane[lane];
        results.lane[lane] = !largest ? result + value : value > result || value != value ? value : result;
      }
      const bool counted = window.top + down < counted_height && window.left + right < counted_width;
      terms += inside ? 1 : counted ? count_padding : 0;
    }
  }
  if (!largest) {
    UNROLL for (int lane = 0; lane < LANES; ++lane) {
      results.lane[lane] = QUOTIENT(results.lane[lane], (T)terms);
    }
  }
  STORE_RUN(run * LANES, results);
)";

Step pool_step(const PoolProblem& problem, const EmitTarget& target, Index lanes) {
  const Window& window = problem.window;
  const Index count = output_pixels(problem.sizes) * problem.channels;
  KernelCall call(target, "pool",
                  std::max(count, reach_of(problem.channels, window, problem.sizes)));
  add_windows(call.define("T", stored_type(problem.dtype)), PoolProblem::input, problem.channels,
              window, problem.sizes);
  add_result(call, "T", PoolProblem::output, problem.mirrors);
  const bool unrolls = lanes > 1 && product(window.size) <= most_unrolled_pool_taps;
  if (unrolls) call.resident(4);  // Left to itself, ptxas keeps too few registers for those loads.
  return call.define("LANES", lanes)
      .define("OVER_TAPS", unrolls ? "UNROLL" : "")
      .define("WINDOW_HEIGHT", unrolls ? std::to_string(window.size[0]) : "window_height")
      .define("WINDOW_WIDTH", unrolls ? std::to_string(window.size[1]) : "window_width")
      .integer("largest", problem.kind == PoolProblem::Kind::max ? 1 : 0)
      .integer("count_padding", problem.kind == PoolProblem::Kind::average_with_padding ? 1 : 0)
      .index("counted_height", problem.sizes.input[0] + window.pad_end[0])
      .index("counted_width", problem.sizes.input[1] + window.pad_end[1])
      .finish_each(pool_body, count / lanes);
}

}  // namespace

KernelPointer make_kernel(const PoolProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = "pool", .steps = {pool_step(problem, target, 1)}});
  if (problem.dtype == DType::f32 && problem.channels % 4 == 0) {
    kernel->tuning = {
        fmt::format("pool {}x{} {}{}", power_of_two(output_pixels(problem.sizes)), problem.channels,
                    describe(problem.window), describe(problem.mirrors)),
        {{"pool of 4 channels", [=] { return Method{{pool_step(problem, target, 4)}}; }}},
        {PoolProblem::output}};
    kernel->tuning.mirrors = problem.mirrors;
    kernel->mirrors.output = PoolProblem::output;
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
