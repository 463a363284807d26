// A camera loop: a kernel of our own shrinks each frame to a model's input, urgent requests with
// deadlines run beside the loop, and the monitor reports on both. docs/guide.md explains it.
//   camera_loop [DEVICE [REPORT.html]]    in the project's folder

#include <headrace/headrace.hpp>

#include <algorithm>
#include <atomic>
#include <deque>
#include <iostream>
#include <thread>

using namespace std::chrono_literals;

namespace {

constexpr unsigned side = 8;   // The model takes 8x8 pixels, from 0 to 16.
constexpr unsigned zoom = 32;  // A frame has 256x256 pixels, from 0 to 240.
constexpr std::size_t frames = 200;
constexpr std::size_t frames_in_flight = 3;

/// Stands for the camera, which films one of the demo's digits in each frame.
std::vector<std::uint8_t> film(const hr::Tensor& digits, std::size_t frame) {
  const auto digit = digits.span<std::uint8_t>().subspan(frame * side * side);
  std::vector<std::uint8_t> pixels;
  for (unsigned y = 0; y < side * zoom; ++y) {
    for (unsigned x = 0; x < side; ++x)
      pixels.insert(pixels.end(), zoom, 15 * digit[y / zoom * side + x]);
  }
  return pixels;
}

// A block makes one row of the small image, and each of its threads one pixel.
void shrink_on_cpu(const hr::KernelBlock& block) {
  const auto frame = block.buffer<const std::uint8_t>(0);
  const auto image = block.buffer<std::uint8_t>(1);
  const unsigned y = block.index.x;
  for (unsigned x = 0; x < block.size.x; ++x) {
    unsigned sum = 0;
    for (unsigned i = 0; i < zoom * zoom; ++i)
      sum += frame[(y * zoom + i / zoom) * side * zoom + x * zoom + i % zoom];
    image[y * side + x] = sum / (15 * zoom * zoom);
  }
}

constexpr const char* shrink_on_cuda = R"(
  extern "C" __global__ void shrink(const unsigned char* frame, unsigned char* image) {
    unsigned y = blockIdx.x, x = threadIdx.x, sum = 0;
    for (unsigned i = 0; i < 1024; ++i) sum += frame[(y * 32 + i / 32) * 256 + x * 32 + i % 32];
    image[y * 8 + x] = sum / (15 * 1024);
  })";

constexpr const char* shrink_on_opencl = R"(
  kernel void shrink(global const uchar* frame, global uchar* image) {
    uint y = get_group_id(0), x = get_local_id(0), sum = 0;
    for (uint i = 0; i < 1024; ++i) sum += frame[(y * 32 + i / 32) * 256 + x * 32 + i % 32];
    image[y * 8 + x] = sum / (15 * 1024);
  })";

/// Gives the digit that the model reads in each frame.
std::vector<std::int64_t> watch(const hr::Context& context, const hr::Executable& model,
                                const hr::Tensor& digits) {
  const hr::Kernel shrink(
      "shrink", {.cpu = shrink_on_cpu, .cuda = shrink_on_cuda, .opencl = shrink_on_opencl});
  const hr::Stream camera = context.create_stream({.name = "camera"});
  std::deque<hr::Run> pending;
  std::vector<std::int64_t> seen;
  const auto take_oldest = [&] {
    seen.push_back(pending.front().get().at("digit").to_vector<std::int64_t>()[0]);
    pending.pop_front();
  };

  for (std::size_t frame = 0; frame < frames; ++frame) {
    const std::vector<std::uint8_t> pixels = film(digits, frame);
    const hr::Buffer large = camera.allocate(pixels.size());
    const hr::Tensor image = hr::Tensor::empty(camera, hr::DType::u8, {1, 1, side, side});
    camera.upload(large, pixels);
    camera.launch(shrink, {.grid = {side}, .block = {side}},
                  {hr::in(large), hr::out(image.buffer())});
    pending.push_back(model.run_async(camera, {{"pixels", image}}, {.name = "frame"}));
    if (pending.size() == frames_in_flight) take_oldest();
  }
  while (!pending.empty()) take_oldest();
  return seen;
}

/// Gives the digit, or nothing if the answer would have come too late.
std::optional<std::int64_t> answer(const hr::Stream& urgent, const hr::Executable& model,
                                   const hr::Tensor& image) {
  const hr::RunDescriptor request{.deadline = std::chrono::steady_clock::now() + 20ms,
                                  .name = "request"};
  try {
    return model.run(urgent, {{"pixels", image}}, request).at("digit").to_vector<std::int64_t>()[0];
  } catch (const hr::Error& error) {
    if (error.code() != hr::ErrorCode::timeout) throw;
    return std::nullopt;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const hr::Context context(argc > 1 ? argv[1] : "cpu");
  hr::Graph graph = hr::load_onnx("demo/digits.onnx");
  graph.output("digit", hr::argmax(graph.value("scores"), 1));
  const hr::Executable model = graph.compile(context);
  model.prepare({{"pixels", {1, 1, side, side}}});

  const hr::Tensor digits = hr::load_npy("demo/test_images.npy");
  const auto expected = model.run({{"pixels", digits}}).at("digit").to_vector<std::int64_t>();
  const hr::Tensor image =
      hr::Tensor::from(digits.span<std::uint8_t>().first(side * side), {1, 1, side, side});

  const hr::Monitor monitor;
  monitor.add_device(context);

  std::atomic<bool> answers_are_right = true;
  std::jthread requests([&](const std::stop_token& stop) {
    const hr::Stream urgent = context.create_stream({.priority = -1, .name = "urgent"});
    do {
      if (answer(urgent, model, image).value_or(expected[0]) != expected[0])
        answers_are_right = false;
      std::this_thread::sleep_for(1ms);  // Until the next request comes.
    } while (!stop.stop_requested());
  });
  const std::vector<std::int64_t> seen = watch(context, model, digits);
  requests.request_stop();
  requests.join();

  const hr::PerformanceReport report = monitor.analyze();
  std::cout << report.summary();
  if (argc > 2) report.save(argv[2], hr::ReportFormat::html);

  const bool frames_are_right = std::ranges::equal(seen, std::span(expected).first(frames));
  return frames_are_right && answers_are_right && report.runs_by_name.size() == 2 &&
                 context.races().empty()
             ? 0
             : 1;
}
