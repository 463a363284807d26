#include "executor/loop_state.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "runtime/access.hpp"

namespace headrace::detail {

const std::byte* host_elements(const Buffer& buffer, std::vector<std::byte>& storage) {
  const driver::Region region = region_of(buffer);
  if (region.size == 0 || region.host() != nullptr) return host_address(buffer);
  storage.resize(region.size);
  region.memory->device->read(region, storage.data());
  return storage.data();
}

LoopState::LoopState(const compiler::Stage::Loop& loop, StageValues arguments)
    : loop_(loop),
      arguments_(std::move(arguments)),
      collected_shapes_(loop.collected.size()),
      collected_(loop.collected.size()) {}

bool LoopState::proceeds() const {
  std::vector<std::byte> storage;
  return *host_elements(arguments_.front().buffer, storage) != std::byte{0};
}

void LoopState::finish_step(StageValues outputs) {
  const auto refuse = [&](std::string_view what, const Shape& before, const Shape& after) {
    reject("{}: step {} changes {} from {} to {}", loop_.origin->describe(), steps_, what,
           to_string(before), to_string(after));
  };
  for (std::size_t index = 0; index < loop_.states; ++index) {
    const Shape& shape = arguments_[index].shape;
    if (shape.size() != outputs[index].shape.size())
      refuse("the rank of a state", shape, outputs[index].shape);
    arguments_[index] = std::move(outputs[index]);
  }
  for (std::size_t index = 0; index < collected_.size(); ++index) {
    StageValue& value = outputs[loop_.states + index];
    if (steps_ == 0) collected_shapes_[index] = value.shape;
    if (is_joined(index)) {
      if (steps_ != 0) collected_shapes_[index][0] += value.shape[0];
    } else if (value.shape != collected_shapes_[index]) {
      refuse("the shape of a collected value", collected_shapes_[index], value.shape);
    }
    collected_bytes_ += value.buffer.size();
    collected_[index].push_back(std::move(value.buffer));
  }
  ++steps_;
}

bool LoopState::has_quick_results() const {
  constexpr std::size_t cost_of_a_step = 512;
  return collected_bytes_ + steps_ * collected_.size() * cost_of_a_step <= quick_copy_bytes;
}

bool LoopState::lacks_collected_shapes() const {
  return steps_ == 0 &&
         !std::ranges::all_of(std::span(loop_.collected).first(collected_.size() - loop_.joined),
                              &ir::Type::is_static);
}

StageValues LoopState::results(const Context& context, std::span<const ir::Type> body_types,
                               const RegionCopy& copy) const {
  StageValues results(arguments_.begin(),
                      arguments_.begin() + static_cast<std::ptrdiff_t>(loop_.states));
  for (std::size_t index = 0; index < collected_.size(); ++index) {
    ir::Type type = body_types.empty() ? loop_.collected[index] : body_types[loop_.states + index];
    if (steps_ != 0) type = {type.dtype, collected_shapes_[index]};
    for (ir::Index& size : type.sizes) size = std::max<ir::Index>(size, 0);
    if (!is_joined(index)) {
      type.sizes.insert(type.sizes.begin(), static_cast<ir::Index>(steps_));
    } else if (steps_ == 0) {
      type.sizes = {0};
    }
    const Buffer all =
        results.emplace_back(StageValue{allocate_idle(context, type.bytes()), type.sizes}).buffer;
    std::size_t offset = 0;
    for (const Buffer& step : collected_[index]) {
      if (step.size() == 0) continue;
      copy(region_of(all).part(offset, step.size()), region_of(step));
      offset += step.size();
    }
  }
  return results;
}

}  // namespace headrace::detail
