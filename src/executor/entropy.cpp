#include "executor/entropy.hpp"

#include <atomic>
#include <random>

#include "base/process.hpp"

namespace headrace::detail {
namespace {

struct EntropySource {
  std::atomic<std::uint64_t> last =
      std::uint64_t{std::random_device()()} << 32 ^ std::random_device()();
};

}  // namespace

std::uint64_t next_entropy() { return ++process_instance<EntropySource>().last; }

void restart_entropy(std::uint64_t seed) {
  // The odd factor keeps the runs of one seed far from those of the next.
  process_instance<EntropySource>().last = seed * 0x9E3779B97F4A7C15;
}

}  // namespace headrace::detail
