#include "kernels/gpu/trial.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "kernels/gpu/kernel_call.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

using driver::Region;

// No result is this large, so an element that was not written shows.
constexpr std::uint32_t unwritten_bits = 0x7f7f7f7f, unwritten_mirror_bits = 0x7b7b;
constexpr std::uint32_t nan_bits = 0x7fc00000;
// The unit is then still a normal f16, and larger than the tolerance.
constexpr std::uint32_t most_halvings = 10;

// A word holds one f32, which is a bf16 over 16 zeros, or two 16-bit floats. Half of the elements
// are `offset`, and the others one unit more or less.
constexpr std::string_view draw_body = R"(
  EACH(position);
  u32 bits = ((u32)position + (u32)seed) * 0x9e3779b1u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  const u32 kept = (bits >> 29 & 1u) * 0xffff0000u + (bits >> 28 & 1u) * 0xffffu;
  const u32 word = ((u32)units | (bits & (u32)signs)) & kept;
  y[position] = offset == 0 ? word : BITS_OF(FLOAT_OF(word) + offset);
)";

constexpr std::string_view compare_body = R"(
  EACH(position);
  const float x = READ(expected[position]), y = READ(actual[position]);
  if (!(fabs(x - y) <= (1 + fabs(x)) * tolerance) && x != y && (x == x || y == y)) {
    (void)CLAIM(verdict, 1);
  }
)";

struct DrawSlots {
  static constexpr Slot output = writes(0);
};
struct CompareSlots {
  static constexpr Slot expected = reads(0), actual = reads(1), verdict = updates(2);
};

Index count_elements(const Region& region, DType dtype = DType::f32) {
  return static_cast<Index>(region.size / size_of(dtype));
}

struct Draw {
  DType dtype = DType::f32;
  std::uint32_t halvings = 0;  ///< Of 1, to give the unit.
  double offset = 0;           ///< Only for f32.
};

// Where the activation is steep, and so hides no error.
double live_input(const Epilogue& epilogue) {
  if (epilogue.activation != Epilogue::Activation::clip) return 1.5;
  const double margin = std::min(1.5, (1.0 * epilogue.high - epilogue.low) / 2);
  return std::max(std::min(1.5, epilogue.high - margin), epilogue.low + margin);
}

// The weights are small enough to keep most sums under 1, and the bias moves them to that place.
Draw draw_for(const TuningSpace& tuning, int operand) {
  const TrialSlots& slots = tuning.slots;
  const auto bits = static_cast<std::uint32_t>(std::bit_width<std::uint64_t>(tuning.terms));
  const std::uint32_t halvings = std::min(bits / 2, most_halvings);
  if (operand == slots.weights) return {tuning.weights_type, halvings};
  if (is_half(tuning.mirrors.inputs) && operand >= Mirrors::of(reads(0)))
    return {tuning.mirrors.inputs, operand == Mirrors::of(*slots.weights) ? halvings : 0};
  if (operand == slots.bias && tuning.epilogue.bias)
    return {DType::f32, 3, live_input(tuning.epilogue)};
  return {DType::f32, operand == slots.addend ? 3U : 0U};
}

Step draw_step(const Dialect& dialect, Index words, const Draw& draw, int seed) {
  const std::uint32_t unit =
      draw.dtype == DType::f16 ? (15 - draw.halvings) << 10 : (127 - draw.halvings) << 7;
  const std::uint32_t halves = is_half(draw.dtype) ? 0x10001 : 0x10000;
  return KernelCall({&dialect}, "draw", words)
      .output("y", "u32", {DrawSlots::output})
      .integer("units", static_cast<int>(unit * halves))
      .integer("signs", static_cast<int>(0x8000 * halves))
      .number("offset", draw.offset)
      .integer("seed", seed)
      .finish_each(draw_body, words);
}

Step compare_step(const Dialect& dialect, DType dtype, Index count, double tolerance) {
  KernelCall call({&dialect}, "compare", count);
  const std::string read = load_expression(dtype, "(element)");
  declare_scalar_functions(call, read);
  return call.define("READ(element)", read)
      .number("tolerance", tolerance)
      .input("expected", stored_type(dtype), {CompareSlots::expected})
      .input("actual", stored_type(dtype), {CompareSlots::actual})
      .output("verdict", "int", {CompareSlots::verdict})
      .finish_each(compare_body, count);
}

}  // namespace

Trial::Trial(DeviceKernels& device, const EmittedKernel& kernel, const LoadedKernel& portable,
             std::span<const OperandExtent> operands, int priority)
    : device_(device),
      output_(kernel.tuning.slots.output),
      mirrors_(kernel.tuning.mirrors),
      queue_(device.device()
                 .create_queue({.priority = priority, .non_blocking = true, .name = "tuning"})
                 .release()) {
  std::size_t bytes = 0;
  const auto reserve = [&](std::size_t size) {
    return std::exchange(bytes, bytes + round_up(static_cast<Index>(size), 256));
  };
  std::vector<Region> blocks;
  for (const auto& [before, after] : operands) {
    const std::size_t start = reserve(before);
    operands_.push_back({nullptr, reserve(after), after});
    blocks.push_back({nullptr, start, bytes - start});
  }
  expected_ = {nullptr, reserve(operands[output_].after), operands[output_].after};
  const std::size_t mirror_bytes =
      is_half(mirrors_.result) ? operands[Mirrors::of(output_)].after : 0;
  expected_mirror_ = {nullptr, reserve(mirror_bytes), mirror_bytes};
  workspace_ = {nullptr, reserve(kernel.workspace_bytes), kernel.workspace_bytes};
  verdict_ = {nullptr, reserve(4), 4};
  memory_ = device.device().allocate(bytes, driver::MemoryKind::device);
  if (!memory_) fail(ErrorCode::out_of_memory, "there is no room for {} bytes of test data", bytes);
  expected_.memory = expected_mirror_.memory = workspace_.memory = verdict_.memory = memory_.get();

  for (std::size_t index = 0; index < operands_.size(); ++index) {
    if (operands_[index].size == 0) continue;
    operands_[index].memory = blocks[index].memory = memory_.get();
    run(draw_step(device.dialect(), count_elements(blocks[index]),
                  draw_for(kernel.tuning, static_cast<int>(index)), static_cast<int>(index) << 27),
        {blocks[index]});
  }
  // Two columns show what the activation does to a NaN and to a negative sum.
  if (kernel.tuning.epilogue.bias && kernel.tuning.columns > 2) {
    const std::size_t bias = operands_[*kernel.tuning.slots.bias].offset;
    queue_->fill({memory_.get(), bias, 4}, nan_bits, 4);
    queue_->fill({memory_.get(), bias + 4, 4}, std::bit_cast<std::uint32_t>(-2.0F), 4);
  }
  swap_with_expected();
  write_results(portable);
  swap_with_expected();
}

void Trial::swap_with_expected() {
  std::swap(operands_[output_], expected_);
  if (is_half(mirrors_.result)) std::swap(operands_[Mirrors::of(output_)], expected_mirror_);
}

void Trial::write_results(const LoadedKernel& kernel) {
  queue_->fill(operands_[output_], unwritten_bits, 4);
  if (is_half(mirrors_.result))
    queue_->fill(operands_[Mirrors::of(output_)], unwritten_mirror_bits, 2);
  issue(*queue_, kernel);
}

void Trial::Drain::operator()(driver::Queue* queue) const noexcept {
  const std::unique_ptr<driver::Queue> owned(queue);
  try {
    queue->synchronize();
  } catch (const Error& error) {
    log_message(LogLevel::debug, "a trial did not end: {}", error.what());
  }
}

std::vector<const Source*> Trial::sources(const DeviceKernels& device) {
  return {draw_step(device.dialect(), 1, {}, 0).source,
          compare_step(device.dialect(), DType::f32, 1, 0).source};
}

void Trial::run(const Step& step, std::initializer_list<Region> operands) {
  const std::optional<LoadedKernel> loaded =
      LoadedKernel::load(EmittedKernel{.steps = {step}}, device_);
  if (!loaded) fail(ErrorCode::unsupported, "the device cannot run a whole group of the check");
  loaded->issue(*queue_, {operands});
}

void Trial::issue(driver::Launcher& queue, const LoadedKernel& kernel) const {
  kernel.issue(queue, {operands_, workspace_});
}

bool Trial::agrees(const LoadedKernel& candidate, bool rounds_sums) {
  queue_->fill(verdict_, 0, 4);
  write_results(candidate);
  const double tolerance = rounds_sums ? 0x1p-7 : 0x1p-14;
  const auto compare = [&](DType dtype, const Region& expected, Slot actual, double rounding) {
    run(compare_step(device_.dialect(), dtype, count_elements(expected, dtype),
                     tolerance + rounding),
        {expected, operands_[actual], verdict_});
  };
  if (mirrors_.result_is_read) compare(DType::f32, expected_, output_, 0);
  if (is_half(mirrors_.result)) {
    compare(mirrors_.result, expected_mirror_, Mirrors::of(output_),
            mirrors_.result == DType::f16 ? 0x1p-10 : 0x1p-7);
  }
  queue_->synchronize();
  int differs = 0;
  device_.device().read(verdict_, &differs);
  return differs == 0;
}

// In a replay, a kernel costs the host nothing, and a library's call still does. The first replay
// is not timed, since it uploads the graph; it also keeps the device busy while the host queues.
std::chrono::nanoseconds Trial::time(const LoadedKernel& candidate, int repeats) {
  const auto repeat = [&](driver::Launcher& queue) {
    for (int count = 0; count < repeats; ++count) issue(queue, candidate);
  };
  std::unique_ptr<driver::Replay> replay;
  try {
    if (repeats > 1) replay = device_.device().make_replay(repeat);
  } catch (const Error& error) {
    log_message(LogLevel::debug, "a kernel is timed launch by launch: {}", error.what());
  }
  if (replay) queue_->replay(*replay);
  const std::shared_ptr<driver::Marker> start = queue_->record(true);
  replay ? queue_->replay(*replay) : repeat(*queue_);
  const std::shared_ptr<driver::Marker> end = queue_->record(true);
  queue_->synchronize();
  return end->elapsed_since(*start) / repeats;
}

}  // namespace headrace::kernels::gpu
