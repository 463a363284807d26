#pragma once

#include <functional>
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
    const EmittedKernel& kernel;
    std::span<const OperandExtent> operands;  ///< They start on multiples of 16 bytes.
    /// If not, the first candidate that works is taken, whatever has been measured before.
    bool measures = true;
    /// The stream's priority. A negative one is urgent: nothing is timed for it, but earlier
    /// measurements are used.
    int priority = 0;
    /// Called between candidates. What it throws ends the work, unless that is an `Error`.
    std::function<void()> checkpoint = [] {};
  };
  struct Choice {
    std::optional<LoadedKernel> kernel;  ///< As `LoadedKernel::load` gives it.
    std::string reason = {};             ///< For people to read.
  };

  explicit Tuner(DeviceKernels& device) : device_(device) {}

  /// Adds the code that `choose` is likely to need, so that it can be built beside other code.
  void list_sources(const Request& request, std::vector<const Source*>& sources);
  /// Adds what the same problem might need at other sizes.
  void list_siblings(const EmittedKernel& kernel, std::vector<const Source*>& sources);
  /// A candidate that is missing, wrong or failing is dropped with a warning.
  Choice choose(const Request& request);

 private:
  struct CachedChoice {
    std::string name, library, reason;
  };

  std::string key_of(const TuningSpace& tuning) const;
  std::optional<CachedChoice> recall(const TuningSpace& tuning);
  void remember(const TuningSpace& tuning, const Choice& choice);
  std::optional<Choice> load_recalled(const Request& request);
  /// Gives false if `work` throws an error that spoils only this candidate, and warns of it.
  bool survives(std::string_view name, const TuningSpace& tuning,
                const std::function<void()>& work);
  bool has_passed(const TuningSpace& tuning, const LoadedKernel& kernel);
  std::optional<LoadedKernel> load_checked(const Candidate& candidate, const TuningSpace& tuning,
                                           const std::function<Trial&()>& trial);
  Choice take_first(const Request& request, bool can_check);
  std::optional<Choice> measure(const Request& request);
  void warn_once(const std::string& cause, std::string_view message);

  DeviceKernels& device_;
  Mutex timing_mutex_;  // Held while candidates are timed, which two threads would disturb.
  Mutex mutex_;         // Guards the members below.
  std::map<std::string, CachedChoice> choices_;
  std::map<std::string, std::vector<const Source*>>
      siblings_;                    // By key, since emitting them is slow.
  std::set<std::string> passed_;    // Each is a tuning key, and a candidate's name and library.
  std::set<std::string> warnings_;  // What has been said, so as to say it once.
};

}  // namespace headrace::kernels::gpu
