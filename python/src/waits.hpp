#pragma once

#include <span>

#include "headrace/stream.hpp"

namespace headrace::python {

/// `synchronize_for` on each stream, for the work that they have now, without the GIL.
bool synchronize(std::span<const Stream> streams, Timeout limit);

}  // namespace headrace::python
