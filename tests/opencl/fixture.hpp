#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "driver/opencl/api.hpp"
#include "headrace/context.hpp"
#include "support/outcome.hpp"

namespace headrace::test {

using driver::opencl::api;
using driver::opencl::Owned;
using Words = std::vector<std::uint32_t>;

inline Kernel opencl_kernel(const std::string& name, const std::string& rest) {
  return Kernel(name, {.opencl = "__kernel void " + name + rest});
}

class Opencl : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!api().problem.empty()) GTEST_SKIP() << api().problem;
    context.emplace("opencl:0");
    stream.emplace(context->create_stream({.non_blocking = true}));
  }
  static const Kernel& increment() {
    static const Kernel kernel =
        opencl_kernel("increment", "(__global uint* words) { ++words[get_global_id(0)]; }");
    return kernel;
  }
  Words words_of(const Buffer& buffer) const {
    return stream->download<std::uint32_t>(buffer).get();
  }

  std::optional<Context> context;
  std::optional<Stream> stream;
};

}  // namespace headrace::test
