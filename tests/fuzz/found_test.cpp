#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "fuzz/exercise.hpp"

namespace headrace::fuzz {
namespace {

// Each once crashed, hung or tripped a sanitizer. Its extension names the reader.
TEST(Fuzzing, WhatItFoundGivesAResultOrAnError) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(HEADRACE_FOUND_FOLDER)) {
    std::ifstream file(entry.path(), std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    const std::string reader = entry.path().extension().string().substr(1);
    EXPECT_NO_THROW(exercise(reader, std::as_bytes(std::span(bytes)))) << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace headrace::fuzz
