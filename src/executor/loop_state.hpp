#pragma once

#include <functional>
#include <vector>

#include "driver/memory.hpp"
#include "executor/compiled_graph.hpp"

namespace headrace::detail {

using RegionCopy = std::function<void(const driver::Region& to, const driver::Region& from)>;

/// What a compute worker has time to copy between two tiles.
inline constexpr std::size_t quick_copy_bytes = std::size_t{256} << 10;

/// A value that passes from one stage of a run to a later one.
struct StageValue {
  Buffer buffer;
  Shape shape;
};
using StageValues = std::vector<StageValue>;

/// The elements, which are read into `storage` if the host cannot reach them where they lie.
const std::byte* host_elements(const Buffer& buffer, std::vector<std::byte>& storage);

/// A loop that is under way.
class LoopState {
 public:
  LoopState(const compiler::Stage::Loop& loop, StageValues arguments);

  bool proceeds() const;
  /// The body's inputs for the next step.
  const StageValues& arguments() const { return arguments_; }
  /// Takes the body's outputs.
  void finish_step(StageValues outputs);
  /// Whether no step has shown the shapes of the values to collect, and the body leaves them open.
  bool lacks_collected_shapes() const;
  /// The last states, and then what was collected. It blocks. After no step at all, the collected
  /// values take their shapes from `body_types`, the types of the body's outputs, if it is not
  /// empty.
  StageValues results(const Context& context, std::span<const ir::Type> body_types,
                      const RegionCopy& copy) const;
  /// Whether that, and freeing the steps, takes no longer than a tile.
  bool has_quick_results() const;

 private:
  bool is_joined(std::size_t index) const { return index + loop_.joined >= collected_.size(); }

  const compiler::Stage::Loop& loop_;
  StageValues arguments_;
  std::size_t steps_ = 0, collected_bytes_ = 0;
  std::vector<Shape> collected_shapes_;
  std::vector<std::vector<Buffer>> collected_;
};

}  // namespace headrace::detail
