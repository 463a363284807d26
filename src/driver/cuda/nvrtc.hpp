#pragma once

// NVRTC, loaded at run time. It needs neither a GPU nor a driver.

#include <string>
#include <vector>

namespace headrace::driver::cuda {

struct CompileRequest {
  std::string name;
  std::string source;
  std::vector<std::string> options = {};
  int architecture = 0;  ///< 90 for compute capability 9.0.
  int driver_major = 0;  ///< Of the driver's CUDA version: a newer NVRTC's output would not load.
};

struct Compiled {
  std::string image;  ///< Machine code, or PTX for a GPU newer than NVRTC knows.
  std::string log;    ///< With the option "--ptxas-options=-v", it has registers and spills.
};

/// Throws `build_failed` with the log, `unavailable` without NVRTC, or `unsupported` if each one
/// that is installed has dropped the GPU.
Compiled compile(const CompileRequest& request);

/// Whether there is an NVRTC for this driver, whatever the GPU.
bool has_compiler(int driver_major);
/// "NVRTC 13.0", or why there is none for this GPU and what to install. 0 stands for any GPU.
std::string describe_compiler(int driver_major, int architecture = 0);

}  // namespace headrace::driver::cuda
