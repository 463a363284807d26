#pragma once

// Each command prints its results to stdout, and throws on failure.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "headrace/device.hpp"
#include "headrace/dtype.hpp"

namespace headrace::cli {

struct DeviceArguments {
  std::string device = "auto";
  std::size_t threads = 0;
};

struct ModelArguments : DeviceArguments {
  std::string model;
  std::vector<std::string> inputs;  ///< "name=file.npy"
  bool unoptimized = false;
  Precision precision = Precision::full;
};

struct RunArguments : ModelArguments {
  std::string output_folder;
};

struct InspectArguments : ModelArguments {
  std::vector<std::string> shapes;
  bool on_device = false;  ///< Whether to compile and plan it too.
  bool plan = false;       ///< Whether to list every launch.
  std::string dump;        ///< The pass after which to print the program, or "all".
};

struct BenchArguments : ModelArguments {
  std::vector<std::string> shapes;  ///< "name=1x128"
  std::size_t streams = 1;
  double seconds = 3;
  std::uint64_t seed = 0;
  bool json = false;
  // For a language model.
  std::size_t prompt_tokens = 128, tokens = 64;
  DType cache_type = DType::f32;
};

struct ProfileArguments : BenchArguments {
  std::string trace, report;
  std::size_t max_events = 250'000;
};

struct DemoArguments : DeviceArguments {
  std::string report;
};

void demo(const DemoArguments& arguments);
void list_devices(bool json);
/// Throws after printing if a device fails its self-test.
void doctor();
/// Throws after printing if the model cannot be run.
void inspect(const InspectArguments& arguments);
void run(const RunArguments& arguments);
void bench(const BenchArguments& arguments);
/// What `bench` does if the model is a folder.
void bench_generation(const BenchArguments& arguments);
void profile(const ProfileArguments& arguments);

}  // namespace headrace::cli
