// Times the kernels that mostly move memory: sorts, scans, scatters, transposes and a fused chain.
//
//     movement_bench cuda:0 [SHRINK]
//
// SHRINK divides the sizes, for a device that is a processor. GB/s counts each input and result
// once, whatever the passes, so the copy in the first line is the limit.

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "headrace/headrace.hpp"
#include "streams/rounds.hpp"

namespace {

using Values = std::vector<hr::Value>;

class Bench {
 public:
  explicit Bench(const hr::Context& context) : context_(context) {}

  hr::Tensor floats(const hr::Shape& shape) {
    return draw<float>(shape, std::uniform_real_distribution<float>(-2, 2));
  }
  hr::Tensor indices(const hr::Shape& shape, std::int64_t length) {
    return draw<std::int64_t>(shape, std::uniform_int_distribution<std::int64_t>(0, length - 1));
  }

  void copy(const hr::Tensor& input) const {
    const hr::Tensor output = hr::Tensor::empty(stream_, input.dtype(), input.shape());
    time("Copy", {input, output}, [&] { stream_.copy(output.buffer(), input.buffer()); });
  }

  void graph(const std::string& title, std::vector<hr::Tensor> tensors,
             const std::function<hr::Value(const Values&)>& build) const {
    hr::Graph graph;
    Values inputs;
    hr::Feeds feeds;
    for (const hr::Tensor& tensor : tensors) {
      const std::string name = "x" + std::to_string(inputs.size());
      inputs.push_back(graph.placeholder(name, tensor.dtype(), tensor.shape()));
      feeds[name] = tensor;
    }
    graph.output("y", build(inputs));
    // A replay might add copies of the feeds and the result.
    const hr::Executable executable = graph.compile(context_, {.replay = false});
    const hr::Results results = executable.run(stream_, feeds);
    tensors.push_back(results.at("y"));
    time(title, tensors, [&] { executable.run_async_into(stream_, feeds, results); });
  }

 private:
  template <class T, class Distribution>
  hr::Tensor draw(const hr::Shape& shape, Distribution distribution) {
    std::vector<T> values(shape.element_count());
    for (T& value : values) value = distribution(engine_);
    const hr::Tensor tensor = hr::Tensor::empty(stream_, hr::dtype_of<T>(), shape);
    stream_.upload(tensor.buffer(), values);
    stream_.synchronize();
    return tensor;
  }

  void time(const std::string& title, const std::vector<hr::Tensor>& tensors,
            const std::function<void()>& submit) const {
    constexpr int rounds = 5, runs = 8;
    std::vector<double> times;
    for (int round = 0; round < rounds; ++round) {
      stream_.synchronize();
      const auto start = std::chrono::steady_clock::now();
      for (int run = 0; run < runs; ++run) submit();
      stream_.synchronize();
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      times.push_back(time.count() / runs);
    }
    double bytes = 0;
    for (const hr::Tensor& tensor : tensors) bytes += static_cast<double>(tensor.size_in_bytes());
    const double microseconds = hr::bench::median(times);
    std::printf("%-50s %10.1f us %8.1f GB/s\n", title.c_str(), microseconds,
                bytes / microseconds / 1e3);
    std::fflush(stdout);
  }

  const hr::Context context_;
  const hr::Stream stream_ = context_.create_stream({.non_blocking = true});
  std::minstd_rand engine_;
};

hr::Tensor viewed(const hr::Tensor& tensor, const hr::Shape& shape) {
  return hr::Tensor::wrap(tensor.buffer(), tensor.dtype(), shape);
}

hr::Value chain(const hr::Value& x) {
  return relu(tanh(x - 0.5) * sigmoid(x * 1.5 + 0.25) + exp(-(x * x))) * 0.5;
}

void time_all(Bench& bench, std::int64_t count) {
  const hr::Tensor all = bench.floats({count});
  const auto rows_of = [&](std::int64_t length) { return viewed(all, {count / length, length}); };
  const auto sized = [](const char* what, const hr::Tensor& tensor) {
    return what + (" " + to_string(tensor.shape()));
  };
  const auto unary = [&](const char* what, const hr::Tensor& tensor, const auto& build) {
    bench.graph(sized(what, tensor), {tensor}, [&](const Values& x) { return build(x[0]); });
  };
  bench.copy(all);
  unary("Chain", all, chain);
  unary("Chain to f16", all, [](const hr::Value& x) { return cast(chain(x), hr::DType::f16); });
  for (const std::int64_t length : {count, count / 256, std::int64_t{1024}, std::int64_t{16}})
    unary("Sort", rows_of(length), [](const hr::Value& x) { return argsort(x); });
  for (const std::int64_t length : {count, count / 128})
    unary("Top 50", rows_of(length), [](const hr::Value& x) { return top_k(x, 50).indices; });
  for (const std::int64_t length : {count, std::int64_t{1024}})
    unary("Scan rows", rows_of(length), [](const hr::Value& x) { return cumulative_sum(x, 1); });
  unary("Scan columns", rows_of(64), [](const hr::Value& x) { return cumulative_sum(x, 0); });
  for (const std::int64_t length : {4096, 2})
    unary("Transpose", rows_of(length), [](const hr::Value& x) { return transpose(x); });

  const std::int64_t images = count >> 18;
  const hr::Tensor planar = bench.floats({images, 3, 256, 256});
  const auto channels_last = [](const hr::Value& x) { return transpose(x, {0, 2, 3, 1}); };
  unary("NCHW to NHWC", planar, channels_last);
  unary("NCHW to NHWC", viewed(all, {images, 64, 64, 64}), channels_last);
  unary("NHWC to NCHW", viewed(planar, {images, 256, 256, 3}),
        [](const hr::Value& x) { return transpose(x, {0, 3, 1, 2}); });

  // Into many elements, into the few bins of a histogram, and into the rows of an embedding.
  const hr::Tensor singles = bench.floats({count / 4, 1});
  for (const auto& [updates, length] :
       {std::pair(singles, count / 16), std::pair(singles, std::int64_t{256}),
        std::pair(rows_of(256), count / 1024)}) {
    const hr::Tensor data = bench.floats({length, updates.shape()[1]});
    bench.graph(sized("Scatter-add", updates) + sized(" into", data),
                {data, bench.indices({updates.shape()[0], 1}, length), updates},
                [](const Values& x) { return scatter_nd(x[0], x[1], x[2], hr::ScatterMode::add); });
  }
}

}  // namespace

int main(int argument_count, char** arguments) try {
  const int shrink = argument_count == 3 ? std::stoi(arguments[2]) : 1;
  if (argument_count < 2 || argument_count > 3 || shrink < 1 || 64 % shrink != 0) {
    throw std::invalid_argument("give a device such as cuda:0, and optionally a divisor of 64");
  }
  const hr::Context context(arguments[1]);
  std::printf("%s\n", context.properties().name.c_str());
  Bench bench(context);
  time_all(bench, (std::int64_t{1} << 24) / shrink);
} catch (const std::exception& error) {
  std::fprintf(stderr, "movement_bench: %s\n", error.what());
  return 1;
}
