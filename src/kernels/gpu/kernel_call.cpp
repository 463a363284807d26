#include "kernels/gpu/kernel_call.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/process.hpp"

namespace headrace::kernels::gpu {
namespace {

// Positions are rounded up to whole groups and tiles, which must not overflow either.
constexpr Index narrow_reach = Index{1} << 30;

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
    : dialect_(*target.dialect), name_(std::move(name)), wide_(reach >= narrow_reach) {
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

KernelCall& KernelCall::threads(Index count) {
  if (std::exchange(threads_, count) == count) return *this;
  return declare("#undef GROUP_SIZE\n").define("GROUP_SIZE", count);
}

KernelCall& KernelCall::resident(int groups) {
  return declare("#undef KERNEL\n").define("KERNEL", fmt::format("RESIDENT_KERNEL({})", groups));
}

KernelCall& KernelCall::prefetches() { return declare("#undef RESTRICT\n").define("RESTRICT", ""); }

KernelCall& KernelCall::declare(std::string_view code) {
  declarations_ += code;
  return *this;
}

KernelCall& KernelCall::declare_once(std::string_view code) {
  return declarations_.find(code) == std::string::npos ? declare(code) : *this;
}

void KernelCall::buffer(std::string_view name, std::string_view type, Operand operand,
                        Access access) {
  const auto print = [&](std::string_view pattern) {
    return fmt::format(fmt::runtime(pattern), fmt::arg("name", name), fmt::arg("type", type),
                       fmt::arg("const", access == Access::in ? "const " : ""),
                       fmt::arg("slot", buffers_.size()));
  };
  parameters_ += "\n    " + print(dialect_.buffer_parameter) + ",";
  if (dialect_.binds_whole_buffers()) {
    scalars_.push_back({"u64", fmt::format("{}_offset", name), 8, 0,
                        LaunchScalar{LaunchScalar::Kind::offset, buffers_.size()}});
    bindings_ += "  " + print(dialect_.buffer_binding) + "\n";
  }
  buffers_.push_back({operand, access});
}

KernelCall& KernelCall::input(std::string_view name, std::string_view type, Operand operand) {
  buffer(name, type, operand, Access::in);
  return *this;
}

KernelCall& KernelCall::output(std::string_view name, std::string_view type, Operand operand) {
  buffer(name, type, operand, Access::in_out);
  return *this;
}

KernelCall& KernelCall::optional_input(std::string_view name, std::string_view type,
                                       Operand operand) {
  scalars_.push_back({"int", fmt::format("has_{}", name), 4, 0,
                      LaunchScalar{LaunchScalar::Kind::presence, buffers_.size()}});
  return input(name, type, operand);
}

KernelCall& KernelCall::failure() {
  scalars_.push_back({"int", "launch", 4, 0, LaunchScalar{LaunchScalar::Kind::launch_number}});
  return output("failure", "i64", {Operand::failure})
      .define(
          "FAIL(index, length)",
          "if (CLAIM((GLOBAL int*)failure, launch)) { failure[1] = index; failure[2] = length; }");
}

KernelCall& KernelCall::index(std::string_view name, Index value) {
  scalars_.push_back(
      {"idx", std::string(name), wide_ ? 8U : 4U, static_cast<std::uint64_t>(value)});
  return *this;
}

// Granlund and Montgomery's multiplier, which is exact for positions under 2^31.
KernelCall& KernelCall::divisor(std::string_view name, Index value) {
  index(name, value);
  if (wide_) return *this;
  const Index least = std::max<Index>(value, 1);
  const int shift = 31 + bits_to_count(least);
  scalars_.push_back({"u32", fmt::format("{}_inverse", name), 4,
                      (std::uint64_t{1} << shift) / static_cast<std::uint64_t>(least) + 1});
  return integer(fmt::format("{}_shift", name), shift);
}

KernelCall& KernelCall::integer(std::string_view name, int value) {
  scalars_.push_back({"int", std::string(name), 4, static_cast<std::uint32_t>(value)});
  return *this;
}

KernelCall& KernelCall::number(std::string_view name, double value, DType dtype) {
  if (dtype == DType::f64) {
    scalars_.push_back({"double", std::string(name), 8, std::bit_cast<std::uint64_t>(value)});
  } else {
    scalars_.push_back(
        {"float", std::string(name), 4, std::bit_cast<std::uint32_t>(static_cast<float>(value))});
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

// A multiple of 8, so that no compiler pads the struct's end.
std::size_t KernelCall::scalar_bytes() const {
  Index bytes = 0;
  for (const Scalar& scalar : scalars_) bytes += static_cast<Index>(scalar.size);
  return round_up(std::max<Index>(bytes, 1), 8);
}

bool KernelCall::fits() const {
  return buffers_.size() + 1 <= max_arguments &&
         8 * buffers_.size() + scalar_bytes() <= max_argument_bytes;
}

Step KernelCall::finish(std::string_view body, Index groups) const {
  if (groups > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::unsupported, "a launch of {} groups is too large for a GPU", groups);
  }
  if (!fits()) fail(ErrorCode::internal, "the kernel \"{}\" has too many arguments", name_);
  Step step{.groups = static_cast<std::uint32_t>(groups),
            .buffers = buffers_,
            .scalars = std::vector<std::byte>(scalar_bytes()),
            .threads = static_cast<std::uint32_t>(threads_)};
  // The wide members come first. Each is then aligned with no padding, so the host and every
  // device's compiler agree on the layout.
  static_assert(std::endian::native == std::endian::little);
  std::string members, locals;
  std::size_t position = 0;
  for (const std::size_t size : {8, 4}) {
    for (const Scalar& scalar : scalars_) {
      if (scalar.size != size) continue;
      members.append("  ").append(scalar.type).append(" ").append(scalar.name).append(";\n");
      locals += fmt::format("  {0} {1} = scalars.{1};\n", scalar.type, scalar.name);
      std::memcpy(&step.scalars[position], &scalar.bits, size);
      if (scalar.late)
        step.launch_scalars.push_back({scalar.late->kind, scalar.late->buffer, position});
      position += size;
    }
  }
  if (const std::size_t rest = step.scalars.size() - position; rest != 0)
    members += fmt::format("  int padding[{}];\n", rest / 4);
  const std::string last_parameter =
      fmt::format(fmt::runtime(dialect_.scalars_parameter), fmt::arg("slot", buffers_.size()));
  step.source = process_instance<Sources>().intern(
      {name_,
       fmt::format("{}\ntypedef struct {{\n{}}} Scalars;\nKERNEL {}({}\n    {}) {{\n{}{}{}}}\n",
                   declarations_, members, name_, parameters_, last_parameter, locals, bindings_,
                   body)});
  return step;
}

Step KernelCall::finish_each(std::string_view body, Index count) {
  return index("count", count)
      .define("EACH(position)",
              "const idx position = GROUP * GROUP_SIZE + THREAD; if (position >= count) return")
      .finish(body, divide_up(count, threads_));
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
