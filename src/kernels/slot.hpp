#pragma once

#include <cstdint>

namespace headrace::kernels {

/// What a launch does to one of its operands.
enum class Role : std::uint8_t {
  read,
  write,      ///< It sets the elements that the problem describes, and reads none.
  update,     ///< It changes some of the elements that are there.
  workspace,  ///< Uninitialised memory that only this launch uses.
};

/// One operand of a problem. It converts to its position among those that a launch passes, so a
/// kernel says `operands[SortProblem::output]`.
struct Slot {
  int position = 0;
  Role role = Role::read;

  constexpr operator int() const { return position; }
};

constexpr Slot reads(int position) { return {position, Role::read}; }
constexpr Slot writes(int position) { return {position, Role::write}; }
constexpr Slot updates(int position) { return {position, Role::update}; }
/// A launch passes it after all the others, and only to a kernel that asks for one.
constexpr Slot workspace_at(int position) { return {position, Role::workspace}; }

/// The operands of every problem that packs weights. A strided copy has them in the same places.
struct PackSlots {
  static constexpr Slot weights = reads(0), packed = writes(1), workspace = workspace_at(2);
};

/// The operands of a matmul or a convolution, whose kernels share their GEMM and its epilogue.
struct GemmSlots {
  static constexpr Slot input = reads(0), weights = reads(1);
  static constexpr Slot bias = reads(2), residual = reads(3);  ///< Both are optional.
  static constexpr Slot output = writes(4), workspace = workspace_at(5);
};

/// A product of bytes has these too, and its workspace behind them. All but the first are optional.
struct IntegerSlots {
  static constexpr Slot input_zero = reads(5), input_scale = reads(6);  ///< One f32 each.
  /// i32 for each column: the middle of the weights' type, 0 or 128, less their zero point.
  static constexpr Slot shifts = reads(7);
  static constexpr Slot scales = reads(8), offsets = reads(9);  ///< f32 and i32 for each column.
  static constexpr Slot table = reads(10);                      ///< 256 bytes.
  static constexpr Slot workspace = workspace_at(11);
};

}  // namespace headrace::kernels
