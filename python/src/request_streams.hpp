#pragma once

#include <bit>
#include <map>
#include <vector>

#include "base/process.hpp"
#include "headrace/context.hpp"
#include "headrace/tensor_map.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace::python {

/// The streams of a session's `run_async`. Requests of like size share a few, so that a small one
/// never queues behind large ones, and a backlog does not take memory for each of its requests.
/// The GIL guards it.
class RequestStreams {
 public:
  explicit RequestStreams(Context context) : context_(std::move(context)) {}

  /// Where feeds from other libraries are taken in. It holds no runs.
  Stream intake() { return lane(-1).next(context_, 1); }

  Stream for_request(const Feeds& feeds) {
    std::size_t bytes = 0;
    for (const auto& [key, feed] : feeds) {
      const detail::TensorState& state = detail::TensorState::of(feed);
      if (state.has_shape()) bytes += state.shape().element_count() * size_of(state.dtype());
    }
    return lane(static_cast<int>(std::bit_width(bytes)) / 2).next(context_, streams_per_size);
  }

 private:
  static constexpr std::size_t streams_per_size = 4;

  struct Lane {
    std::vector<Stream> streams;
    std::size_t turns = 0;

    Stream next(const Context& context, std::size_t most) {
      for (const Stream& stream : streams) {
        if (stream.finished()) return stream;
      }
      if (streams.size() == most) return streams[turns++ % most];
      return streams.emplace_back(
          context.create_stream({.non_blocking = true, .name = "run_async"}));
    }
  };

  // A stream that had work pending at a fork is of no use in the child.
  Lane& lane(int size_class) {
    if (std::exchange(generation_, process_generation()) != process_generation()) lanes_.clear();
    return lanes_[size_class];
  }

  Context context_;
  std::map<int, Lane> lanes_;  // Each takes feeds four times as large as the one before.
  std::uint32_t generation_ = process_generation();
};

}  // namespace headrace::python
