#include "kernels/cpu/kernel_run.hpp"

#include <atomic>
#include <mutex>
#include <vector>

#include "base/spin.hpp"

namespace headrace::kernels::cpu {

/// Deals turns to the resumable tiles of one phase, in rounds of one turn for each unfinished tile.
/// A paused tile goes before one that has not started, so no more are ever under way, and hold
/// memory, than there are workers.
class KernelRun::Turns {
 public:
  Turns(const TiledKernel& kernel, std::size_t phase, void* const* operands)
      : kernel_(kernel), phase_(phase), operands_(operands) {}

  std::size_t next_round() {
    first_round_ = false;
    return paused_.size() + put_off_.size();
  }

  void take(std::size_t turn) {
    Resumable tile = choose(turn);
    if (!tile.take_turn()) return;
    const std::lock_guard guard(lock_);
    paused_.push_back(std::move(tile));
    ever_paused_ = true;
  }

 private:
  // In the first round a turn is its own tile's if it can be, which keeps data near its worker.
  Resumable choose(std::size_t turn) {
    if (ever_paused_) {
      const std::lock_guard guard(lock_);
      if (!paused_.empty()) {
        if (first_round_) put_off_.push_back(turn);
        Resumable tile = std::move(paused_.back());
        paused_.pop_back();
        return tile;
      }
      if (!first_round_) {
        turn = put_off_.back();
        put_off_.pop_back();
      }
    }
    return kernel_.start_tile(phase_, turn, operands_);
  }

  const TiledKernel& kernel_;
  const std::size_t phase_;
  void* const* const operands_;
  bool first_round_ = true;
  std::atomic<bool> ever_paused_ = false;

  SpinLock lock_;  // Guards the members below while a round runs.
  std::vector<Resumable> paused_;
  std::vector<std::size_t> put_off_;
};

KernelRun::KernelRun() = default;
KernelRun::KernelRun(const TiledKernel& kernel, void* const* operands) { start(kernel, operands); }
KernelRun::~KernelRun() = default;

std::size_t KernelRun::next_phase() {
  if (turns_) {
    if (const std::size_t turns = turns_->next_round()) return turns;
    turns_.reset();
  }
  if (rounds_ > 0) {
    if (const std::size_t tiles = kernel_->begin_round(begun_ - 1, rounds_++ - 1, operands_))
      return tiles;
    rounds_ = 0;
  }
  if (begun_ == phases_) return 0;
  const std::size_t phase = begun_++;
  if (kernel_->repeats(phase)) {
    rounds_ = 1;
    return next_phase();
  }
  if (kernel_->is_resumable(phase)) turns_ = std::make_unique<Turns>(*kernel_, phase, operands_);
  return kernel_->tile_count(phase);
}

void KernelRun::run_tile(std::size_t tile) {
  turns_ ? turns_->take(tile) : kernel_->run_tile(begun_ - 1, tile, operands_);
}

}  // namespace headrace::kernels::cpu
