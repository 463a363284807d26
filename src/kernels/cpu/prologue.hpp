#pragma once

#include "kernels/cpu/kernel.hpp"

namespace headrace::kernels::cpu {

/// Work that rewrites one operand of a kernel into its workspace, before the kernel starts.
struct Prologue {
  KernelPointer kernel;  ///< Its operands are the `PackSlots`, and it needs no workspace.
  Slot operand;
  std::size_t bytes = 0;  ///< Of what it writes.
};

/// For a kernel whose operands are the `GemmSlots`. It reads what the prologue wrote.
KernelPointer after_prologue(Prologue prologue, KernelPointer kernel);

}  // namespace headrace::kernels::cpu
