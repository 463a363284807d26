#pragma once

// Tests of a vendor's products and convolutions, through the driver's own interface.

#include <cmath>
#include <limits>
#include <random>

#include "cuda/fixture.hpp"
#include "driver/registry.hpp"

namespace headrace::test {

using Floats = std::vector<float>;

/// Integers from -2 to 2. Every type holds them exactly, and their short sums too.
inline Floats small_integers(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 5) - 2;
  return values;
}

/// NaN equals NaN.
inline ::testing::AssertionResult same_floats(const Floats& got, const Floats& expected) {
  for (std::size_t at = 0; at < expected.size(); ++at) {
    if (got.at(at) != expected[at] && !(std::isnan(got[at]) && std::isnan(expected[at]))) {
      return ::testing::AssertionFailure()
             << "element " << at << " is " << got[at] << " instead of " << expected[at];
    }
  }
  return ::testing::AssertionSuccess();
}

/// A queue of cuda:0 with a workspace, and operands that last as long as it does.
class LibraryBench {
 public:
  LibraryBench() = default;
  LibraryBench(const LibraryBench&) = delete;
  LibraryBench& operator=(const LibraryBench&) = delete;
  ~LibraryBench() { queue->synchronize(); }

  /// It is aligned to 16 bytes and no more, which is all that a product may rely on.
  driver::Region place(const Floats& values, DType dtype = DType::f32) {
    const std::size_t bytes = values.size() * size_of(dtype);
    memories_.push_back(device->allocate(16 + bytes, driver::MemoryKind::device));
    const driver::Region region = {memories_.back().get(), 16, bytes};
    std::vector<std::uint16_t> narrow;
    for (const float value : values) {
      narrow.push_back(dtype == DType::f16 ? Float16(value).bits : BFloat16(value).bits);
    }
    device->write(region,
                  dtype == DType::f32 ? static_cast<const void*>(values.data()) : narrow.data());
    return region;
  }
  /// For a result, whose old values must not matter.
  driver::Region place_nans(std::size_t count, DType dtype = DType::f32) {
    return place(Floats(count, std::numeric_limits<float>::quiet_NaN()), dtype);
  }
  driver::Region workspace() const { return {workspace_.get(), 0, device->library_workspace()}; }

  Floats read(const driver::Region& region, DType dtype = DType::f32) const {
    queue->synchronize();
    if (dtype == DType::f32) return read_as<float>(region);
    return dtype == DType::f16 ? read_as<Float16>(region) : read_as<BFloat16>(region);
  }

  const std::shared_ptr<driver::Device> device = driver::open_device("cuda:0");
  const std::unique_ptr<driver::Queue> queue = device->create_queue({.non_blocking = true});

 private:
  template <class T>
  Floats read_as(const driver::Region& region) const {
    std::vector<T> stored(region.size / sizeof(T));
    device->read(region, stored.data());
    return Floats(stored.begin(), stored.end());
  }

  const std::shared_ptr<driver::Memory> workspace_ =
      device->allocate(device->library_workspace(), driver::MemoryKind::device);
  std::vector<std::shared_ptr<driver::Memory>> memories_;
};

/// Why `prepare` finds its library unavailable, or nothing.
template <class Prepare>
std::string why_unavailable(const Prepare& prepare) {
  try {
    prepare();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable || stand_in::present()) throw;
    return error.what();
  }
  return {};
}

/// The 16-bit types that the GPU's libraries have.
inline std::vector<DType> narrow_types(const Context& context) {
  if (is_before_sm_80(context)) return {DType::f16};
  return {DType::f16, DType::bf16};
}

}  // namespace headrace::test
