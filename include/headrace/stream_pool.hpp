#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "headrace/context.hpp"
#include "headrace/export.hpp"

namespace headrace {

struct StreamPoolStatistics {
  std::size_t in_use = 0;
  std::size_t idle = 0;
  std::uint64_t created = 0;
  std::uint64_t reused = 0;
};

/// Lends non-blocking streams of one context. Copies share the pool.
class HEADRACE_API StreamPool {
 public:
  explicit StreamPool(Context context);

  /// A stream with no work and no error.
  Stream acquire(int priority = 0) const;
  /// Takes back an acquired stream and clears its error. One with unfinished work is not lent
  /// again.
  void release(Stream stream) const;

  StreamPoolStatistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headrace
