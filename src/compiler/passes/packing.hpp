#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/blob.hpp"
#include "kernels/cpu/kernel.hpp"

namespace headrace::compiler {

/// Rearranges weights, on several threads and with little memory beyond the results. Fresh pages
/// cost more than the rearranging, so a weight that nothing else needs is rewritten where it lies.
class Packer {
 public:
  using Data = std::shared_ptr<const Blob>;

  /// These give the packed form, which holds nothing until `finish`. `last_use` promises that the
  /// program will not read `weights` again.
  Data add(kernels::cpu::KernelPointer kernel, const Data& weights, std::size_t bytes,
           bool last_use);
  Data add(const kernels::PackMatrixProblem& problem, const Data& weights, bool last_use);
  /// `zero_points` may be null.
  Data add(const kernels::PackBlocksProblem& problem, const Data& codes, const Data& scales,
           const Data& zero_points);

  /// `threads` is as for `parallel_for`.
  void finish(std::size_t threads);

 private:
  struct Job {
    Data from, to;
    std::function<void(const std::byte* from, std::byte* to)> pack;
  };

  std::vector<Job> jobs_;
};

/// The f32 scales of blocks in f16, or null if that would change one of them or gain little.
Packer::Data narrowed_scales(const WeightFormat& format, const Blob& scales);

}  // namespace headrace::compiler
