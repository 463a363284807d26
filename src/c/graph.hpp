#pragma once

// The conversions that graphs and executables share.

#include "c/handles.hpp"

namespace headrace::c {

Shared<std::vector<Port>> ports_of(const std::vector<ValueInfo>& infos);
OnnxOptions onnx_options_of(const hr_onnx_options* given);

}  // namespace headrace::c
