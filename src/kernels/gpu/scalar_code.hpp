#pragma once

// Operations on single elements, as expressions.

#include <array>
#include <string>
#include <string_view>

#include "base/scalar_op.hpp"
#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// The type that holds an element in a register: as in memory, but `float` for 16-bit floats.
std::string_view register_type(DType dtype);
std::string load_expression(DType dtype, std::string_view stored);
std::string store_expression(DType dtype, std::string_view value);

/// `operands` name registers, of which the last has the type `dtype`. Throws if the operation is
/// not defined for that.
std::string scalar_expression(ScalarOp op, DType dtype, DType result,
                              const std::array<std::string, 3>& operands);

/// Declares those functions of ours that `code` calls, unless they are declared already.
void declare_scalar_functions(KernelCall& call, std::string_view code);

}  // namespace headrace::kernels::gpu
