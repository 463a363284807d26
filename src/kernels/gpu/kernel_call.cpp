#include "kernels/gpu/kernel_call.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/process.hpp"

namespace headrace::kernels::gpu {
namespace {

// Positions are rounded up to whole groups and tiles, which must not overflow either.
constexpr Index narrow_reach = Index{1} << 30;
// The least that OpenCL promises.
constexpr std::size_t max_argument_bytes = 1024;
constexpr std::size_t max_arguments = 128;

class Sources {
 public:
  const Source* intern(Source source) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_text_.find(source.text); found != by_text_.end()) {
      return found->second.get();
    }
    auto kept = std::make_unique<Source>(std::move(source));
    const std::string_view text = kept->text;
    return by_text_.emplace(text, std::move(kept)).first->second.get();
  }

 private:
  Mutex mutex_;  // Guards `by_text_`.
  std::unordered_map<std::string_view, std::unique_ptr<Source>> by_text_;
};

}  // namespace

KernelCall::KernelCall(const EmitTarget& target, std::string name, Index reach)
    : dialect_(target.dialect), name_(std::move(name)), wide_(reach >= narrow_reach) {
  declare(wide_ ? "typedef i64 idx;\ntypedef u64 uidx;\n"
                : "typedef i32 idx;\ntypedef u32 uidx;\n");
  define("DIVIDE(position, by)",
         wide_ ? "((idx)((uidx)(position) / (uidx)by))"
               : "((idx)((u64)(u32)(position) * by##_inverse >> by##_shift))");
}

KernelCall& KernelCall::rename(std::string name) {
  name_ = std::move(name);
  return *this;
}

KernelCall& KernelCall::resident(int groups) {
  return declare("#undef KERNEL\n").define("KERNEL", fmt::format("RESIDENT_KERNEL({})", groups));
}

KernelCall& KernelCall::prefetches() { return declare("#undef RESTRICT\n").define("RESTRICT", ""); }

KernelCall& KernelCall::declare(std::string_view code) {
  declarations_ += code;
  return *this;
}

void KernelCall::add(std::string_view type, std::string_view name, Argument argument) {
  parameters_ += fmt::format("{}\n    {} {}", arguments_.empty() ? "" : ",", type, name);
  arguments_.push_back(argument);
}

// An OpenCL buffer has no arithmetic on the host, so it comes whole, followed by an offset.
void KernelCall::buffer(std::string_view name, std::string_view type, Operand operand,
                        Argument::Kind kind) {
  const std::string_view constant = kind == Argument::Kind::input ? "const " : "";
  const std::string pointer = fmt::format("GLOBAL {}{}*", constant, type);
  if (dialect_ == Dialect::cuda) {
    return add(pointer + " RESTRICT", name, {.kind = kind, .size = 8, .operand = operand});
  }
  add(fmt::format("GLOBAL {}u8* {}_memory, u64", constant, name), fmt::format("{}_offset", name),
      {.kind = kind, .size = 16, .operand = operand});
  bindings_ += fmt::format("  {0} RESTRICT {1} = ({0})({1}_memory + {1}_offset);\n", pointer, name);
}

KernelCall& KernelCall::input(std::string_view name, std::string_view type, Operand operand) {
  buffer(name, type, operand, Argument::Kind::input);
  return *this;
}

KernelCall& KernelCall::output(std::string_view name, std::string_view type, Operand operand) {
  buffer(name, type, operand, Argument::Kind::output);
  return *this;
}

KernelCall& KernelCall::optional_input(std::string_view name, std::string_view type,
                                       Operand operand) {
  add("int", fmt::format("has_{}", name),
      {.kind = Argument::Kind::presence, .size = 4, .operand = operand});
  return input(name, type, operand);
}

KernelCall& KernelCall::failure() {
  add("int", "launch", {.kind = Argument::Kind::launch_number, .size = 4});
  return output("failure", "i64", {Operand::failure})
      .define(
          "FAIL(index, length)",
          "if (CLAIM((GLOBAL int*)failure, launch)) { failure[1] = index; failure[2] = length; }");
}

KernelCall& KernelCall::index(std::string_view name, Index value) {
  const std::uint8_t size = wide_ ? 8 : 4;
  add("idx", name, {.size = size, .bits = static_cast<std::uint64_t>(value)});
  return *this;
}

// Granlund and Montgomery's multiplier, which is exact for positions under 2^31.
KernelCall& KernelCall::divisor(std::string_view name, Index value) {
  index(name, value);
  if (wide_) return *this;
  const Index least = std::max<Index>(value, 1);
  const int shift = 31 + bits_to_count(least);
  add("u32", fmt::format("{}_inverse", name),
      {.size = 4, .bits = (std::uint64_t{1} << shift) / static_cast<std::uint64_t>(least) + 1});
  return integer(fmt::format("{}_shift", name), shift);
}

KernelCall& KernelCall::integer(std::string_view name, int value) {
  add("int", name, {.size = 4, .bits = static_cast<std::uint32_t>(value)});
  return *this;
}

KernelCall& KernelCall::number(std::string_view name, double value, DType dtype) {
  if (dtype == DType::f64) {
    add("double", name, {.size = 8, .bits = std::bit_cast<std::uint64_t>(value)});
  } else {
    add("float", name,
        {.size = 4, .bits = std::bit_cast<std::uint32_t>(static_cast<float>(value))});
  }
  return *this;
}

// Callers pad the nest to a usual rank, so that most shapes share one kernel. The axes that pad it
// come first, and cost no division: by then nothing is left of the position.
KernelCall& KernelCall::locate(const LoopNest& nest, std::size_t rank, std::string_view prefix) {
  std::string code;
  for (std::size_t operand = 0; operand < nest.strides.size(); ++operand) {
    code += fmt::format("idx {}at_{} = 0; ", prefix, operand);
  }
  code += "{ uidx rest = position;";
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::string size = fmt::format("{}size_{}", prefix, axis);
    index(size, nest.shape[axis]);
    code += fmt::format(
        " \\\n  if (rest != 0) {{ idx here = rest; rest = 0;"
        " if (here >= {0}) {{ rest = (uidx)here / (uidx){0}; here -= rest * {0}; }}",
        size);
    for (std::size_t operand = 0; operand < nest.strides.size(); ++operand) {
      const std::string stride = fmt::format("{}stride_{}_{}", prefix, operand, axis);
      index(stride, nest.strides[operand][axis]);
      code += fmt::format(" {}at_{} += here * {};", prefix, operand, stride);
    }
    code += " }";
  }
  return define(fmt::format("{}LOCATE(position)", prefix), code + " }");
}

bool KernelCall::fits() const {
  std::size_t bytes = 0;
  std::size_t count = 0;
  for (const Argument& argument : arguments_) {
    bytes = round_up(static_cast<Index>(bytes), std::min<Index>(argument.size, 8)) + argument.size;
    count += argument.size > 8 ? 2 : 1;
  }
  return bytes <= max_argument_bytes && count <= max_arguments;
}

Step KernelCall::finish(std::string_view body, Index groups) const {
  if (groups > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::unsupported, "a launch of {} groups is too large for a GPU", groups);
  }
  std::string text = fmt::format("{}\nKERNEL {}({}) {{\n{}{}}}\n", declarations_, name_,
                                 parameters_, bindings_, body);
  return {process_instance<Sources>().intern({name_, std::move(text)}),
          static_cast<std::uint32_t>(groups), arguments_};
}

Step KernelCall::finish_each(std::string_view body, Index count) {
  return index("count", count)
      .define("EACH(position)",
              "const idx position = GROUP * GROUP_SIZE + THREAD; if (position >= count) return")
      .finish(body, divide_up(count, group_size));
}

Index reach_of(const LoopNest& nest) {
  Index reach = product(nest.shape);
  for (const Extents& strides : nest.strides) {
    Index span = 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      span += nest.shape[axis] * std::abs(strides[axis]);
    }
    reach = std::max(reach, span);
  }
  return reach;
}

}  // namespace headrace::kernels::gpu
