#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "headrace/error.hpp"
#include "headrace/future.hpp"
#include "headrace/stream.hpp"

namespace headrace::detail {

/// What one request to a group computes. The group holds no lock when it calls, and calls for
/// different devices may overlap.
class GroupJob {
 public:
  struct Demand {
    std::int64_t rows = 1;  ///< At least one. The job can be run in parts of any whole rows.
    double row_size = 1;    ///< Positive, in any unit that time grows with.
  };
  struct Part {
    std::shared_ptr<FutureCore> done;  ///< The group watches it, and may cancel it.
    /// Called once that is ready: takes the results off the device, or throws the failure.
    std::function<void()> collect;
  };

  virtual ~GroupJob() = default;

  /// Called once, when the job's inputs are ready. It must not block, and may throw.
  virtual Demand demand() = 0;
  /// Queues some rows, or throws. Rows that were not collected may be started again elsewhere.
  virtual Part start(std::size_t device, const Stream& stream, std::int64_t first_row,
                     std::int64_t rows) = 0;
  /// Called exactly once, when no part is running. With ok, every row has been collected once.
  virtual void finish(const Status& status) noexcept = 0;
};

}  // namespace headrace::detail
