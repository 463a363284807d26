#pragma once

// How kernels read and write values that have a 16-bit mirror. kernels/problems.hpp says what that
// is. Only devices with tensor cores use one, so its code is CUDA's.

#include <string>
#include <string_view>

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// A row of a mirror is read in runs of this many elements.
inline constexpr Index mirror_run = 8;
/// With fewer rows than this, a product's time is that of reading its other factor.
inline constexpr Index least_mirrored_rows = 16;

/// Defines `VALUE(name, place)`, an element of an input. If the inputs have mirrors, each of them
/// must also be given to `add_mirror`.
void declare_values(KernelCall& call, const Mirrors& mirrors);
/// Adds the input NAME_mirror, if the inputs have mirrors.
void add_mirror(KernelCall& call, std::string_view name, Slot input, const Mirrors& mirrors);

/// Adds the output `y`, and two statements that write it and its mirror: `STORE_ONE(place, value)`,
/// and `STORE_RUN(place, run)` for a value of the caller's aligned type `Run`.
void add_result(KernelCall& call, std::string_view type, Slot output, const Mirrors& mirrors);

/// For a tuning key. It is empty if there are none.
std::string describe(const Mirrors& mirrors);

}  // namespace headrace::kernels::gpu
