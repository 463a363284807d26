#pragma once

#include <string>
#include <string_view>

namespace stand_in {

/// Turns each asm statement into a call of `instructions.hpp`, or into an error if it is not
/// modelled. Lines keep their numbers.
std::string rewrite_inline_ptx(std::string_view source, int architecture);

}  // namespace stand_in
