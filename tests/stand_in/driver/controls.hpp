#pragma once

// What a test can set and read.

#include <atomic>
#include <cstdint>

#include "stand_in/common/misuse.hpp"

namespace stand_in {

/// README.md says what each does.
struct Switches {
  std::atomic<int> harsh = 0, version = 13000, stub = 0, devices = 2, no_attributes = 0, fault = 0,
                   no_cublas = 0, cublas_wrong = 0, cublas_declines = 0, graphs_fail = 0,
                   architecture = 0, managed = 0, cublas_version = 130100, refuse = 0,
                   patience = 30, no_cudnn = 0, cudnn_wrong = 0, cudnn_declines = 0,
                   cudnn_fails = 0, cudnn_cuda = 12090;
};
Switches& switches();
/// Counts a compilation, a product or a convolution against the switch "refuse".
bool is_refused();

struct Counters {
  std::atomic<std::uint64_t> launches = 0, graph_launches = 0, captures = 0, products = 0,
                             convolutions = 0, compilations = 0, peer_copies = 0, frees = 0,
                             starts = 0, retains = 0, copies = 0, bytes_to_host = 0;
};
Counters& counters();

}  // namespace stand_in
