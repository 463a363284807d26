// Headrace behind a few C functions, so that pytorch_bench.py can time it in PyTorch's own process.

#include <cstdio>
#include <cstring>

#include "headrace/headrace.hpp"

namespace {

namespace hr = headrace;

struct Session {
  hr::Executable executable;
  hr::Stream stream;
  hr::Feeds feeds = {};
  hr::Run last = {};
};

template <class Function>
int report_failure(const Function& function) {
  try {
    return function();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return -1;
  }
}

}  // namespace

// Each gives -1 after printing an error.
extern "C" {

int runner_open(Session** session, const char* device, const char* model, int tf32, int verbose) {
  return report_failure([&] {
    hr::set_logger(
        [](hr::LogLevel, std::string_view message) {
          std::fprintf(stderr, "%s\n", std::string(message).c_str());
        },
        verbose != 0 ? hr::LogLevel::debug : hr::LogLevel::warning);
    const hr::Context context(device);
    const hr::CompileOptions options{.precision =
                                         tf32 != 0 ? hr::Precision::tf32 : hr::Precision::full};
    *session = new Session{hr::load_onnx(model).compile(context, options),
                           context.create_stream({.non_blocking = true})};
    return 0;
  });
}

/// Uploads one of the model's inputs, whose shapes are all fixed.
int runner_feed(Session* session, int position, const std::byte* data) {
  return report_failure([&] {
    const hr::ValueInfo input = session->executable.inputs().at(position);
    hr::Shape shape;
    for (const hr::Dimension& dimension : input.shape.value())
      shape.push_back(dimension.size().value());
    const hr::Tensor tensor = hr::Tensor::empty(session->stream, input.dtype, shape);
    session->stream.upload(tensor.buffer(), std::span(data, tensor.size_in_bytes()));
    session->feeds[input.name] = tensor;
    return 0;
  });
}

int runner_count_launches(Session* session) {
  return report_failure(
      [&] { return static_cast<int>(session->executable.prepare().launches.size()); });
}

int runner_submit(Session* session) {
  return report_failure([&] {
    session->last = session->executable.run_async(session->stream, session->feeds);
    return 0;
  });
}

int runner_wait(Session* session) {
  return report_failure([&] {
    session->last.get();
    return 0;
  });
}

/// Copies out the last run's first result.
int runner_read(Session* session, std::byte* data) {
  return report_failure([&] {
    const hr::Tensor host = session->last.get().begin()->second.to_host();
    std::memcpy(data, host.bytes().data(), host.size_in_bytes());
    return 0;
  });
}

int runner_close(Session* session) {
  delete session;
  return 0;
}
}
