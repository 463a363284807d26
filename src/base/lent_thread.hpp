#pragma once

#include <functional>

#include "base/tile_job.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// Lends a thread that is about to wait to the first brief job that it submits, since waking a
/// worker and being woken by it would take longer than the job. The job runs in the destructor,
/// where the thread must hold no lock.
class LentThread {
 public:
  LentThread() noexcept;
  LentThread(const LentThread&) = delete;
  LentThread& operator=(const LentThread&) = delete;
  ~LentThread();

  /// If this thread is lent and has no job yet, takes `job` and `done`.
  static bool take(TileJob& job, std::function<void(Status)>& done) noexcept;

 private:
  TileJob* job_ = nullptr;
  std::function<void(Status)> done_;
};

}  // namespace headrace
