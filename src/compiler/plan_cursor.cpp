#include "compiler/plan_cursor.hpp"

namespace headrace::compiler {

std::size_t PlanCursor::next_phase() {
  if (launch_ == nullptr || ++phase_ == launch_->kernel->phase_count()) {
    const bool done = next_launch_ == plan_.launches.size();
    if (steps_ != nullptr) steps_->step(done ? nullptr : &plan_.launches[next_launch_].work);
    if (done) return 0;
    launch_ = &plan_.launches[next_launch_++];
    phase_ = 0;
    operands_.clear();
    for (const Place& place : launch_->operands) operands_.push_back(address(place));
  }
  return launch_->kernel->tile_count(phase_);
}

void PlanCursor::run_tile(std::size_t tile) {
  try {
    launch_->kernel->run_tile(phase_, tile, operands_.data());
  } catch (const Error& error) {
    launch_->origin->blame(error);
  }
}

std::byte* PlanCursor::address(const Place& place) const {
  switch (place.kind) {
    case Place::Kind::constant:
      return plan_.constants[place.index]->data() + place.offset;
    case Place::Kind::input:
      return memory_.inputs[place.index] + place.offset;
    case Place::Kind::output:
      return memory_.outputs[place.index] + place.offset;
    case Place::Kind::arena:
      return memory_.arena + place.offset;
    case Place::Kind::none:
      break;
  }
  return nullptr;
}

}  // namespace headrace::compiler
