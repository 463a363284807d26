#pragma once

#include <string>

#include "headrace/kernel.hpp"
#include "kernels/gpu/kernel.hpp"

namespace headrace::kernels::gpu {

/// The whole of a kernel's code, as the dialect's compiler takes it. Either way, `QUOTIENT(a, b)`
/// and `ROOT(x)` in it round correctly, so that a floor or a quantisation is not off by one.
KernelSource spell(const Source& source, Dialect dialect, bool divides_exactly = true);

/// The type that holds an element in memory. Bools and 16-bit floats are unsigned integers there.
std::string_view stored_type(DType dtype);
/// The unsigned integer type of that many bytes, for elements that are only moved.
std::string_view bits_type(std::size_t bytes);

}  // namespace headrace::kernels::gpu
