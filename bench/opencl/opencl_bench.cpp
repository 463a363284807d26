// Headrace's launches beside raw OpenCL, on the first OpenCL device.

#ifdef HEADRACE_WITH_OPENCL

#include <cstdio>
#include <stdexcept>

#include "driver/opencl/api.hpp"
#include "headrace/context.hpp"
#include "streams/rounds.hpp"

namespace {

using hr::bench::compare;
using hr::driver::opencl::api;
using hr::driver::opencl::Owned;

constexpr const char* source = R"(
  __kernel void add(__global const float* x, __global float* y, uint count) {
    if (get_local_id(0) < count) y[get_local_id(0)] += x[get_local_id(0)];
  })";
constexpr cl_uint count = 32;
constexpr std::size_t bytes = count * sizeof(float);

void check(cl_int result) {
  if (result != CL_SUCCESS) throw std::runtime_error(hr::driver::opencl::describe(result));
}

/// The same kernel, reached both ways. The raw side has a plain queue and buffers of its own, and
/// sets its arguments for each launch.
class Bench {
 public:
  Bench() {
    auto* const context = static_cast<cl_context>(context_.native_handle());
    cl_device_id device = api().devices.front();
    cl_int result = CL_SUCCESS;
    const char* text = source;
    const Owned<cl_program> program(
        api().clCreateProgramWithSource(context, 1, &text, nullptr, &result));
    check(result);
    check(api().clBuildProgram(program.get(), 1, &device, "", nullptr, nullptr));
    raw_kernel_.reset(api().clCreateKernel(program.get(), "add", &result));
    check(result);
    raw_queue_.reset(api().clCreateCommandQueue(context, device, 0, &result));
    check(result);
    std::vector<float> zeros(count);
    for (Owned<cl_mem>* buffer : {&raw_x_, &raw_y_}) {
      buffer->reset(
          api().clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, zeros.data(), &result));
      check(result);
    }
    stream_.upload(x_, zeros);
    stream_.upload(y_, zeros);
    std::printf("%s, driver %s\n", context_.properties().name.c_str(),
                context_.properties().driver_version.value_or("unknown").c_str());
  }

  /// Times `batches` of `launches` each, with a wait after each batch.
  void run(const std::string& title, std::size_t batches, std::size_t launches) {
    const auto ours = [&] {
      for (std::size_t batch = 0; batch < batches; ++batch) {
        for (std::size_t index = 0; index < launches; ++index) {
          stream_.launch(kernel_, {.block = {count}}, {hr::in(x_), hr::in_out(y_), count});
        }
        stream_.synchronize();
      }
    };
    const auto raw = [&] {
      for (std::size_t batch = 0; batch < batches; ++batch) {
        for (std::size_t index = 0; index < launches; ++index) launch_raw();
        check(api().clFinish(raw_queue_.get()));
      }
    };
    compare(title, batches * launches, {{"clEnqueueNDRangeKernel", raw}, {"Headrace", ours}});
  }

 private:
  void launch_raw() {
    cl_mem x = raw_x_.get();
    cl_mem y = raw_y_.get();
    const std::size_t size = count;
    check(api().clSetKernelArg(raw_kernel_.get(), 0, sizeof(cl_mem), &x));
    check(api().clSetKernelArg(raw_kernel_.get(), 1, sizeof(cl_mem), &y));
    check(api().clSetKernelArg(raw_kernel_.get(), 2, sizeof(count), &count));
    check(api().clEnqueueNDRangeKernel(raw_queue_.get(), raw_kernel_.get(), 1, nullptr, &size,
                                       &size, 0, nullptr, nullptr));
  }

  const hr::Context context_{"opencl:0"};
  const hr::Stream stream_ = context_.create_stream({.non_blocking = true});
  const hr::Kernel kernel_{"add", {.opencl = source}};
  const hr::Buffer x_ = stream_.allocate(bytes);
  const hr::Buffer y_ = stream_.allocate(bytes);

  Owned<cl_command_queue> raw_queue_;
  Owned<cl_kernel> raw_kernel_;
  Owned<cl_mem> raw_x_, raw_y_;
};

}  // namespace

int main() try {
  Bench bench;
  bench.run("Launch 10,000 small kernels, then wait", 1, 10'000);
  bench.run("Launch 50, then wait", 100, 50);
  bench.run("Launch one and wait", 1000, 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "opencl_bench: %s\n", error.what());
  return 1;
}

#endif
