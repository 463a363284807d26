// Headrace for C99, and for every language that can call C. Link the library headrace_c.
// headrace/c/core.h has the rules that hold for all functions: read it first.

#ifndef HEADRACE_H
#define HEADRACE_H

#include "headrace/c/context.h"
#include "headrace/c/core.h"
#include "headrace/c/execution.h"
#include "headrace/c/future.h"
#include "headrace/c/generation.h"
#include "headrace/c/graph.h"
#include "headrace/c/kernel.h"
#include "headrace/c/monitor.h"
#include "headrace/c/run.h"
#include "headrace/c/stream.h"
#include "headrace/c/tensor.h"

#endif
