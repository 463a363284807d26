#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "driver/cuda/cuda_device.hpp"

namespace headrace::driver::cuda {

/// A kernel in a module of its own.
class CudaFunction final : public Function {
 public:
  CudaFunction(std::shared_ptr<CudaDevice> device, std::string name, const std::string& image);
  ~CudaFunction() override;

  std::size_t max_threads() const override { return max_threads_; }
  void launch(CUstream stream, const LaunchShape& shape,
              std::span<const detail::BoundArgument> arguments) const;
  /// The same launch, as a node of a graph. The context must be current.
  CUgraphNode add_to(CUgraph graph, std::span<const CUgraphNode> after, const LaunchShape& shape,
                     std::span<const detail::BoundArgument> arguments) const;

 private:
  void inspect();
  void check_call(const LaunchShape& shape, std::span<const detail::BoundArgument> arguments) const;

  const std::shared_ptr<CudaDevice> device_;
  const std::string name_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int max_threads_ = 0;
  int max_shared_bytes_ = 0;
  std::optional<std::vector<std::size_t>> parameter_sizes_;  // If the driver can tell.
};

}  // namespace headrace::driver::cuda
