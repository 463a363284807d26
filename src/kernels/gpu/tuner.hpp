#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>

#include "base/locks.hpp"
#include "kernels/gpu/trial.hpp"

namespace headrace::kernels::gpu {

/// Whether HEADRACE_TUNING leaves tuning on.
bool environment_allows_tuning();

/// Chooses among the candidates of kernels on one device, and remembers its choices. Those that it
/// has measured also go into the kernel cache, so that later processes give the same bits. Any
/// thread may call it, and every method may block.
class Tuner {
 public:
  struct Request {
    const Kernel& kernel;
    std::span<const OperandExtent> operands;  ///< They start on multiples of 16 bytes.
    /// If not, the first candidate that works is taken, whatever has been measured before.
    bool measures = true;
    /// Once it is set, nothing more is measured. It may be null.
    const std::atomic<bool>* hurry = nullptr;
  };
  struct Choice {
    std::optional<LoadedKernel> kernel;  ///< As `LoadedKernel::load` gives it.
    std::string reason = {};             ///< For people to read.
  };

  explicit Tuner(DeviceKernels& device) : device_(device) {}

  /// Adds the code that `choose` is likely to need, so that it can be built beside other code.
  void list_sources(const Request& request, std::vector<const Source*>& sources);
  /// Adds what the same problem might need at other sizes.
  void list_siblings(const Kernel& kernel, std::vector<const Source*>& sources) const;
  /// A candidate that is missing, wrong or failing is dropped with a warning.
  Choice choose(const Request& request);

 private:
  struct Verdict {
    std::string name, library, reason;
  };

  std::string key_of(const Contest& contest, bool measured) const;
  std::optional<Verdict> recall(const Contest& contest, bool measured);
  std::optional<Choice> load_recalled(const Kernel& kernel, bool measured);
  void remember(const Contest& contest, bool measured, const Choice& choice);
  std::optional<LoadedKernel> try_candidate(const Candidate& candidate, const Contest& contest,
                                            const std::function<Trial&()>& trial);
  Choice take_first(const Request& request);
  std::optional<Choice> measure(const Request& request);

  DeviceKernels& device_;
  Mutex timing_mutex_;  // Held while candidates are timed, which two threads would disturb.
  Mutex mutex_;         // Guards the members below.
  std::map<std::string, Verdict> verdicts_;
  std::set<std::string> warnings_;  // What has been said, so as to say it once.
};

}  // namespace headrace::kernels::gpu
