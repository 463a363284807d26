#pragma once

// What passes between the driver and a kernel that was compiled for the host. Every kernel is
// compiled with this file, so it includes nothing.

namespace stand_in {

struct Extent {
  unsigned x, y, z;
};

/// One lane's part in an instruction of the whole warp.
struct WarpCall {
  enum Kind { load, load_transposed, multiply_f16, multiply_bf16, multiply_tf32 };

  Kind kind;
  int line;
  unsigned a[4], b[2];  ///< The factors. A load gives its matrices in `a`.
  float c[4];           ///< The sums.
  unsigned address;     ///< Of one row for a load, in shared memory.
};

/// The running thread's view of the device. A module runs one thread at a time.
struct Machine {
  Extent thread, block, block_size, grid;
  void (*barrier)(int line);
  /// Gives the value that lane `source` of this warp has passed.
  unsigned long long (*shuffle)(unsigned mask, unsigned long long value, unsigned source);
  /// Returns when all 32 lanes have made the call, and it is done.
  void (*call_warp)(WarpCall* call);
  void (*trap)();
  void (*misbehave)(const char* what, unsigned line);
};

struct Parameter {
  unsigned size;
  bool is_pointer;
};

/// What a module's `stand_in_describe` gives.
struct Code {
  const char* name;
  void (*run)(void* const* arguments);
  const Parameter* parameters;
  unsigned parameter_count;
  unsigned max_threads;
  Machine* machine;
  char *static_shared, *static_shared_end, *dynamic_shared;
};

constexpr unsigned most_shared_memory = 227 << 10;

/// An image is this text, then the architecture, NVRTC's major version and the library's path.
constexpr char image_start[] = "stand-in ";

}  // namespace stand_in
