#include "kernels/cpu/kernel.hpp"

namespace headrace::kernels::cpu {
namespace {

class CallKernel final : public TiledKernel {
 public:
  explicit CallKernel(std::shared_ptr<const TileFunction> function)
      : function_(std::move(function)) {}

  std::string_view name() const override { return function_->name; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return function_->tiles; }
  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    function_->run(tile, operands);
  }
  bool is_resumable(std::size_t /*phase*/) const override { return !function_->run; }
  Resumable start_tile(std::size_t /*phase*/, std::size_t tile,
                       void* const* operands) const override {
    return function_->start(tile, operands);
  }

 private:
  const std::shared_ptr<const TileFunction> function_;
};

}  // namespace

KernelPointer make_kernel(const CallProblem& problem, std::size_t /*workers*/) {
  return std::make_unique<CallKernel>(problem.function);
}

}  // namespace headrace::kernels::cpu
