#pragma once

#include <memory>

namespace headrace::detail {

class TensorState;

/// A job's use of a tensor that had no memory yet when the job was submitted.
struct LateUse {
  std::weak_ptr<TensorState> tensor;
  bool writes = false;
};

}  // namespace headrace::detail
