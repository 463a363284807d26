#pragma once

#include <chrono>

namespace headrace::test {

/// Long enough that only a hang reaches it.
inline constexpr std::chrono::seconds patience{60};

}  // namespace headrace::test
