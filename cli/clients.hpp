#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"
#include "headrace/device_group.hpp"

namespace headrace::cli {

/// A model with its inputs, and clients that each send it a request whenever their last returns.
/// On one device each has a stream. On several they share a `DeviceGroup`.
class Clients {
 public:
  /// Opens the devices, loads the model and makes its inputs. `adjust` has the last word on how it
  /// is compiled.
  explicit Clients(const BenchArguments& arguments,
                   const std::function<void(CompileOptions&)>& adjust = {});

  const std::vector<Context>& contexts() const { return contexts_; }
  /// For each context: its device's id, or its set of cores as `--device` gave it.
  const std::vector<std::string>& labels() const { return labels_; }
  /// The model on the first device.
  const Executable& executable() const { return replicas_.front(); }
  const Feeds& feeds() const { return feeds_; }
  /// `--streams` for each device.
  std::size_t count() const { return count_; }
  double load_seconds() const { return load_seconds_; }

  /// Runs once on each device in turn, which plans and builds kernels. Gives the longest time.
  double run_first() const;
  /// Gives each request's latency in seconds. Every client sends at least one. `label` names the
  /// progress bar.
  std::vector<double> run_for(double seconds, const std::string& label) const;
  /// The same, but each client has its next request queued behind the last, so that no device waits
  /// for a client. Gives the number of requests.
  std::size_t keep_busy_for(double seconds, const std::string& label) const;
  /// With several devices, the group's totals.
  std::optional<DeviceGroupStatistics> statistics() const;

 private:
  std::vector<Context> contexts_;
  std::vector<std::string> labels_;
  std::vector<Executable> replicas_;
  std::optional<DeviceGroup> group_;
  std::vector<Stream> streams_;  // Without a group.
  Feeds feeds_;
  std::size_t count_ = 0;
  double load_seconds_ = 0;
};

}  // namespace headrace::cli
