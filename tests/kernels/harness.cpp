#include "kernels/harness.hpp"

#include "kernels/cpu/simd/targets.hpp"

#include <fmt/core.h>
#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

#include "base/dispatch.hpp"

namespace headrace::kernels::test {
namespace {

constexpr std::byte filler{0xFF};
constexpr std::size_t guard_bytes = 256;

std::size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

std::mt19937& generator() {
  static std::mt19937 engine(1);
  return engine;
}

}  // namespace

Array::Array(DType dtype, Index count, std::size_t alignment)
    : dtype_(dtype),
      bytes_(count * size_of(dtype)),
      usable_bytes_(((bytes_ + alignment + guard_bytes) / page_bytes() + 1) * page_bytes()) {
  void* mapping = mmap(nullptr, usable_bytes_ + page_bytes(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<std::byte*>(mapping);
  mprotect(mapping_ + usable_bytes_, page_bytes(), PROT_NONE);
  std::memset(mapping_, static_cast<int>(filler), usable_bytes_);
  data_ = mapping_ + (usable_bytes_ - bytes_) / alignment * alignment;
}

Array::Array(DType dtype, const Values& values) : Array(dtype, std::ssize(values)) {
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    std::ranges::transform(values, as<T>().begin(), [](double x) { return static_cast<T>(x); });
  });
}

Array::~Array() { munmap(mapping_, usable_bytes_ + page_bytes()); }

Values Array::values() const {
  Values result(bytes_ / size_of(dtype_));
  dispatch(dtype_, [&]<class T>(std::type_identity<T>) {
    using Number = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
    std::ranges::transform(as<T>(), result.begin(), [](T x) { return static_cast<Number>(x); });
  });
  return result;
}

bool Array::guards_intact() const {
  const auto untouched = [](std::byte value) { return value == filler; };
  return std::all_of(data_ - guard_bytes, data_, untouched) &&
         std::all_of(data_ + bytes_, mapping_ + usable_bytes_, untouched);
}

void launch(const cpu::Kernel& kernel, std::initializer_list<const Array*> operands,
            Index first_offset) {
  const Array workspace(DType::u8, static_cast<Index>(kernel.workspace_bytes()), 64);
  std::vector<const Array*> arrays(operands);
  if (kernel.workspace_bytes() > 0) arrays.push_back(&workspace);
  std::vector<void*> pointers(arrays.size());
  std::ranges::transform(arrays, pointers.begin(),
                         [](const Array* array) { return array ? array->data() : nullptr; });
  pointers[0] = static_cast<std::byte*>(pointers[0]) + first_offset;

  for (std::size_t phase = 0; phase < kernel.phase_count(); ++phase) {
    std::vector<std::size_t> tiles(kernel.tile_count(phase));
    if (tiles.empty()) throw std::logic_error("a phase has no tiles");
    std::iota(tiles.begin(), tiles.end(), 0);
    std::ranges::shuffle(tiles, generator());
    for (const std::size_t tile : tiles) kernel.run_tile(phase, tile, pointers.data());
  }
  for (const Array* array : arrays) {
    if (array && !array->guards_intact()) throw std::logic_error("a kernel wrote out of bounds");
  }
}

void for_each_target(const std::function<void(const char*)>& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    body(hwy::TargetName(target));
  }
}

Values random_values(Index count, double low, double high) {
  Values values(count);
  for (double& value : values) {
    value = static_cast<float>(low + (high - low) * 0x1p-32 * static_cast<double>(generator()()));
  }
  return values;
}

Values random_integers(Index count, int low, int high) {
  Values values(count);
  for (double& value : values) value = static_cast<double>(random_index(low, high));
  return values;
}

Index random_index(Index low, Index high) {
  return low + static_cast<Index>(generator()()) % (high - low + 1);
}

Extents dense_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Extents offsets(const Extents& shape, const Extents& strides) {
  Extents result{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Extents longer;
    for (const Index offset : result) {
      for (Index i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    result.swap(longer);
  }
  return result;
}

Index span_of(const Extents& shape, const Extents& strides) {
  Index span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    span += (shape[axis] - 1) * strides[axis];
  }
  return span;
}

std::string mismatch(const Values& actual, const Expected& expected) {
  if (actual.size() != expected.values.size()) return "the sizes differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i], wanted = expected.values[i];
    const double tolerance = expected.tolerances.empty() ? 0 : expected.tolerances[i];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(got - wanted) <= tolerance) continue;
    return fmt::format("element {} of {} is {}, not {} within {}", i, actual.size(), got, wanted,
                       tolerance);
  }
  return {};
}

double roundoff(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
}

}  // namespace headrace::kernels::test
