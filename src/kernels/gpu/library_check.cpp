// A vendor's library is loaded at run time, in whatever version the machine has. It is trusted only
// once it has agreed with the emitted kernel.

#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "kernels/gpu/loaded_kernel.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index batch = 2, m = 24, n = 136, k = 128;
constexpr std::size_t operand_count = 5;
constexpr Index operand_length = batch * k * n;  // Room for the largest.
constexpr std::size_t operand_bytes = operand_length * sizeof(float);
static_assert(operand_bytes % 256 == 0);

// Small whole numbers, whose products and sums are exact at every precision.
std::vector<float> make_values() {
  std::vector<float> values(operand_count * operand_length);
  std::uint32_t state = 1;
  for (float& value : values) {
    state = state * 1'664'525U + 1'013'904'223U;
    value = static_cast<float>(state >> 28) - 8;
  }
  return values;
}

}  // namespace

void check_library(DeviceKernels& kernels, Precision precision) {
  driver::Device& device = kernels.device();
  // One factor is transposed and the other is not, so that a mix-up of the two shows.
  const KernelPointer kernel =
      make_kernel(MatmulProblem{.dtype = DType::f32,
                                .batch = {batch},
                                .m = m,
                                .k = k,
                                .n = n,
                                .a_strides = {m * k, k, 1},
                                .b_strides = {k * n, 1, k},
                                .epilogue = {.bias = true, .residual = true}},
                  target_of(device, precision));
  const std::unique_ptr<driver::Product> product = device.prepare_product(kernel->library->shape);
  if (!product) fail(ErrorCode::unavailable, "its library has no kernel for a plain product");
  LoadedKernel emitted(*kernel, kernels, false);
  emitted.link(kernels);

  const std::size_t data_bytes = operand_count * operand_bytes;
  const auto memory =
      device.allocate(data_bytes + kernel->workspace_bytes, driver::MemoryKind::device);
  if (!memory) fail(ErrorCode::out_of_memory, "there was no memory to check its library with");
  std::array<driver::Region, operand_count> operands;
  for (std::size_t index = 0; index < operand_count; ++index) {
    operands[index] = {memory.get(), index * operand_bytes, operand_bytes};
  }
  const driver::Region workspace{memory.get(), data_bytes, kernel->workspace_bytes};
  device.write({memory.get(), 0, data_bytes}, make_values().data());

  const std::unique_ptr<driver::Queue> queue =
      device.create_queue({.non_blocking = true, .name = "library check"});
  const auto result = [&] {
    queue->synchronize();
    std::vector<float> values(operand_length);
    device.read(operands.back(), values.data());
    return values;
  };
  queue->multiply(*product,
                  {operands[0], operands[1], operands[2], operands[3], operands[4], workspace});
  const std::vector<float> theirs = result();
  emitted.issue(*queue, {operands});
  if (theirs != result()) {
    fail(ErrorCode::internal, "its library gave a wrong result for a {}x{}x{} product", m, k, n);
  }
}

}  // namespace headrace::kernels::gpu
