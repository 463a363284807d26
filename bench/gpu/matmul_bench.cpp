// The emitted matmul beside CLBlast's, untuned, on the first OpenCL device.

#ifdef HEADRACE_WITH_CLBLAST

#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>

#include <cstdio>
#include <stdexcept>

#include "headrace/headrace.hpp"
#include "streams/rounds.hpp"

namespace {

void compare_product(const hr::Context& context, std::size_t m, std::size_t k, std::size_t n) {
  const hr::Stream stream = context.create_stream({.non_blocking = true});
  const auto ones = [&](std::size_t rows, std::size_t columns) {
    const hr::Tensor tensor = hr::Tensor::empty(stream, hr::DType::f32, {rows, columns});
    stream.fill(tensor.buffer(), 1.0F);
    return tensor;
  };
  hr::Graph graph;
  graph.output("c", matmul(graph.placeholder("a", hr::DType::f32, {m, k}),
                           graph.placeholder("b", hr::DType::f32, {k, n})));
  const hr::Executable product = graph.compile(context);
  const hr::Feeds feeds{{"a", ones(m, k)}, {"b", ones(k, n)}};

  std::vector<float> values(std::max(m, k) * std::max(k, n), 1);
  std::array<cl_mem, 3> matrices = {};
  for (cl_mem& matrix : matrices) {
    matrix = clCreateBuffer(static_cast<cl_context>(context.native_handle()), CL_MEM_COPY_HOST_PTR,
                            values.size() * sizeof(float), values.data(), nullptr);
  }
  auto* queue = static_cast<cl_command_queue>(stream.native_handle());
  const auto theirs = [&] {
    if (CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, m, n, k, 1,
                     matrices[0], 0, k, matrices[1], 0, n, 0, matrices[2], 0, n, &queue,
                     nullptr) != CLBlastSuccess) {
      throw std::runtime_error("CLBlast failed");
    }
    clFinish(queue);
  };
  const std::string title =
      std::to_string(m) + " x " + std::to_string(k) + " x " + std::to_string(n);
  hr::bench::compare(title, 1,
                     {{"Headrace", [&] { product.run(stream, feeds); }}, {"CLBlast", theirs}}, 9);
  for (cl_mem matrix : matrices) clReleaseMemObject(matrix);
}

}  // namespace

int main() try {
  const hr::Context context("opencl:0");
  std::printf("%s\n", context.properties().name.c_str());
  compare_product(context, 16, 384, 1536);
  compare_product(context, 128, 384, 1536);
  compare_product(context, 1024, 1024, 1024);
} catch (const std::exception& error) {
  std::fprintf(stderr, "matmul_bench: %s\n", error.what());
  return 1;
}

#endif
