#pragma once

// All of Headrace. A program that uses only streams can include just their headers, and link
// headrace::runtime.

#include "headrace/buffer.hpp"
#include "headrace/context.hpp"
#include "headrace/device.hpp"
#include "headrace/dtype.hpp"
#include "headrace/error.hpp"
#include "headrace/event.hpp"
#include "headrace/executable.hpp"
#include "headrace/future.hpp"
#include "headrace/gradients.hpp"
#include "headrace/graph.hpp"
#include "headrace/kernel.hpp"
#include "headrace/log.hpp"
#include "headrace/memory_pool.hpp"
#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "headrace/ops.hpp"
#include "headrace/run.hpp"
#include "headrace/shape.hpp"
#include "headrace/signal.hpp"
#include "headrace/stream.hpp"
#include "headrace/tensor.hpp"
#include "headrace/tensor_map.hpp"
#include "headrace/timeout.hpp"
#include "headrace/value.hpp"
