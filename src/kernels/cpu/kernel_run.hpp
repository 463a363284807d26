#pragma once

#include <memory>

#include "base/tile_job.hpp"
#include "kernels/cpu/kernel.hpp"

namespace headrace::kernels::cpu {

/// Takes one launch through its kernel's phases. Each tile of this job is short: a resumable tile
/// of the kernel gets one turn in it, and further phases follow until all those have ended.
class KernelRun final : public TileJob {
 public:
  KernelRun();
  KernelRun(const TiledKernel& kernel, void* const* operands);
  ~KernelRun() override;

  /// Begins another launch, once the last has ended. Both must outlive it.
  void start(const TiledKernel& kernel, void* const* operands) {
    kernel_ = &kernel;
    operands_ = operands;
    phases_ = kernel.phase_count();
    begun_ = rounds_ = 0;
  }

  std::size_t next_phase() override;
  void run_tile(std::size_t tile) override;

 private:
  class Turns;

  const TiledKernel* kernel_ = nullptr;
  void* const* operands_ = nullptr;
  std::size_t phases_ = 0, begun_ = 0;
  std::size_t rounds_ = 0;        // In a phase that repeats, one more than those begun.
  std::unique_ptr<Turns> turns_;  // Only in a resumable phase.
};

}  // namespace headrace::kernels::cpu
