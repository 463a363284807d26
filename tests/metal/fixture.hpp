#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "driver/metal/api.hpp"
#include "headrace/context.hpp"
#include "stand_in/stand_in.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {

namespace metal = driver::metal;
using Words = std::vector<std::uint32_t>;

/// With the usual first lines.
inline std::string msl(const std::string& code) {
  return "#include <metal_stdlib>\nusing namespace metal;\n" + code;
}

/// `append(words, digit)` makes each word 10 times as much, plus the digit. So it shows an order.
inline const std::string append_source = msl(R"(
kernel void append(device uint* words [[buffer(0)]], constant uint& digit [[buffer(1)]],
                   uint at [[thread_position_in_grid]]) {
  words[at] = words[at] * 10 + digit;
})");

/// These tests run on a Mac too.
class Metal : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!api.problem.empty()) GTEST_SKIP() << api.problem;
    pool.emplace();
    context.emplace("metal:0");
    stream.emplace(make_stream());
    append_kernel.build(*context).get();
  }

  Stream make_stream() const { return context->create_stream({.non_blocking = true}); }
  Buffer make_word() const {
    Buffer word = stream->allocate(4);
    stream->fill(word, 0);
    stream->synchronize();
    return word;
  }
  void append(const Stream& on, const Buffer& word, std::uint32_t digit) const {
    on.launch(append_kernel, {}, {in_out(word), digit});
  }

  const metal::MetalApi& api = metal::metal_api();
  const Kernel append_kernel{"append", {.metal = append_source}};
  std::optional<metal::AutoreleasePool> pool;
  std::optional<Context> context;
  std::optional<Stream> stream;
};

class MetalOnStandIn : public Metal {
 protected:
  void SetUp() override {
    if (!stand_in::present(stand_in::metal)) GTEST_SKIP() << "it needs the stand-in for Metal";
    Metal::SetUp();
  }

  static std::uint64_t count(const char* name) { return stand_in::count(name, stand_in::metal); }
  static stand_in::Switch turn(const std::string& setting) {
    return stand_in::Switch(setting, stand_in::metal);
  }
};

}  // namespace headrace::test
