#include "kernels/cpu/prologue.hpp"

#include <array>
#include <utility>

#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

class KernelWithPrologue final : public TiledKernel {
 public:
  KernelWithPrologue(Prologue prologue, KernelPointer kernel)
      : prologue_(std::move(prologue)),
        kernel_(std::move(kernel)),
        first_(prologue_.kernel->phase_count()),
        bytes_(round_up(static_cast<Index>(prologue_.bytes), cache_line_bytes)) {}

  std::string_view name() const override { return kernel_->name(); }
  bool works_in_place() const override { return kernel_->works_in_place(); }
  std::size_t phase_count() const override { return first_ + kernel_->phase_count(); }
  std::size_t tile_count(std::size_t phase) const override {
    return phase < first_ ? prologue_.kernel->tile_count(phase)
                          : kernel_->tile_count(phase - first_);
  }
  std::size_t workspace_bytes() const override { return bytes_ + kernel_->workspace_bytes(); }
  bool is_resumable(std::size_t phase) const override {
    return phase >= first_ && kernel_->is_resumable(phase - first_);
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    if (phase >= first_) return kernel_->run_tile(phase - first_, tile, rewritten(operands).data());
    const std::array own{operands[prologue_.operand], operands[GemmSlots::workspace]};
    prologue_.kernel->run_tile(phase, tile, own.data());
  }

  Resumable start_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const auto own = rewritten(operands);
    for (Resumable rest = kernel_->start_tile(phase - first_, tile, own.data()); rest.take_turn();)
      co_yield Resumable::turn;
  }

 private:
  std::array<void*, GemmSlots::workspace + 1> rewritten(void* const* operands) const {
    std::array<void*, GemmSlots::workspace + 1> own{};
    std::copy_n(operands, own.size(), own.begin());
    own[prologue_.operand] = own.back();
    own.back() = static_cast<std::byte*>(own.back()) + bytes_;
    return own;
  }

  Prologue prologue_;
  KernelPointer kernel_;
  std::size_t first_, bytes_;
};

}  // namespace

KernelPointer after_prologue(Prologue prologue, KernelPointer kernel) {
  return std::make_unique<KernelWithPrologue>(std::move(prologue), std::move(kernel));
}

}  // namespace headrace::kernels::cpu
