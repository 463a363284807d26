#pragma once

#include "graph/api/branches.hpp"
#include "io/onnx/containers/containers.hpp"

namespace headrace::onnx {

/// The states of an ONNX loop, of any types, as the tensors that a loop of the graph carries. A
/// sequence that the body only appends to is not carried but collected, so that it is not copied in
/// every step.
class LoopStates {
 public:
  /// `declared` are the body's inputs for them.
  LoopStates(const Values& initial, std::span<const ValueInfoProto> declared);

  const Values& initial_tensors() const { return initial_; }
  /// These three are called once each, in this order.
  Values enter(const Values& parameters);
  void leave(const Values& next_states, JoiningStep& step);
  /// It takes the joined lists off the end of `results.collected`.
  Values finish(LoopResults& results) const;

 private:
  struct State {
    OnnxType type;
    Value entered = {};
    bool is_collected = false, ends_optional = false;
  };

  std::vector<State> states_;
  Values initial_;
};

}  // namespace headrace::onnx
