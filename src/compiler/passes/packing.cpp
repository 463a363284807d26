#include "compiler/passes/packing.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/parallel.hpp"
#include "base/yielding.hpp"
#include "kernels/cpu/kernel_run.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::compiler {
namespace {

// A smaller weight is packed at once. It lies in the heap, whose holes only later ones can fill.
constexpr std::size_t least_queued_bytes = std::size_t{256} << 10;
// A larger matrix is not held twice. Its columns are given back as they are packed, in strips that
// are wide enough to hold whole pages.
constexpr std::size_t most_doubled_bytes = std::size_t{32} << 20;
constexpr kernels::Index strip_columns = 4096;

void run_kernel(const kernels::cpu::TiledKernel& kernel, const std::byte* from, std::byte* to) {
  const Blob workspace(kernel.workspace_bytes());
  using kernels::PackSlots;
  static_assert(kernels::ElementwiseProblem::input(0) == PackSlots::weights);
  std::array<void*, PackSlots::workspace + 1> operands{};
  operands[PackSlots::weights] = const_cast<std::byte*>(from);
  operands[PackSlots::packed] = to;
  operands[PackSlots::workspace] = workspace.data();
  kernels::cpu::KernelRun run(kernel, operands.data());
  run_yielding(run);
}

void pack_and_discard(kernels::PackMatrixProblem problem, const Blob& from, std::byte* to) {
  const std::size_t row_bytes = problem.n * size_of(problem.dtype);
  for (; problem.first_column < problem.n; problem.first_column += strip_columns) {
    problem.end_column = std::min(problem.n, problem.first_column + strip_columns);
    run_kernel(*kernels::cpu::make_kernel(problem, 1), from.data(), to);
    for (kernels::Index row = 0; row < problem.k; ++row)
      from.discard(row * row_bytes, problem.end_column * size_of(problem.dtype));
  }
}

// The same numbers in f16, or null if one of them would change.
Packer::Data exactly_in_f16(const Blob& floats) {
  constexpr std::size_t piece = 1024;
  const kernels::cpu::ElementRoutines& routines = kernels::cpu::element_routines();
  const std::size_t count = floats.size() / sizeof(float);
  auto halves = std::make_shared<Blob>(floats.size() / 2);
  std::array<float, piece> restored;
  for (std::size_t first = 0; first < count; first += piece) {
    const auto size = static_cast<Index>(std::min(piece, count - first));
    std::byte* const to = halves->data() + first * 2;
    const kernels::cpu::LoopInput wide{floats.data() + first * sizeof(float)}, narrow{to};
    routines.find_cast(DType::f32, DType::f16)(&wide, to, size);
    routines.find_cast(DType::f16, DType::f32)(&narrow, restored.data(), size);
    if (std::memcmp(restored.data(), wide.data, size * sizeof(float)) != 0) return nullptr;
    yield_to_urgent_work();
  }
  return halves;
}

}  // namespace

// Beside codes of 4 bits, scales in f32 are a fifth of what a token reads. If a model was trained
// in 16 bits, its scales usually fit f16 exactly.
Packer::Data narrowed_scales(const WeightFormat& format, const Blob& scales) {
  return format.blocks.bits <= 4 && format.storage == DType::f32 ? exactly_in_f16(scales) : nullptr;
}

Packer::Data Packer::add(kernels::cpu::KernelPointer kernel, const Data& weights, std::size_t bytes,
                         bool last_use) {
  if (bytes < least_queued_bytes) {
    auto packed = std::make_shared<const Blob>(bytes);
    run_kernel(*kernel, weights->data(), packed->data());
    return packed;
  }
  const bool in_place = last_use && weights.use_count() == 1 && bytes == weights->size();
  const Data packed = in_place ? weights : std::make_shared<const Blob>(bytes);
  const auto pack = [kernel = std::shared_ptr(std::move(kernel)), in_place, blob = packed.get()](
                        const std::byte* from, std::byte* to) {
    // One tile may write all over the blob, and could not yield between the faults.
    if (!in_place) blob->prefault(0, blob->size());
    run_kernel(*kernel, from, to);
  };
  jobs_.push_back({weights, packed, pack});
  return packed;
}

Packer::Data Packer::add(const kernels::PackMatrixProblem& problem, const Data& weights,
                         bool last_use) {
  const std::size_t bytes = kernels::cpu::packed_bytes(problem);
  if (bytes <= most_doubled_bytes || problem.n < 2 * strip_columns || !last_use ||
      weights.use_count() != 1) {
    return add(kernels::cpu::make_kernel(problem, 1), weights, bytes, last_use);
  }
  const auto pack = [problem, blob = weights.get()](const std::byte* /*from*/, std::byte* to) {
    pack_and_discard(problem, *blob, to);
  };
  jobs_.push_back({weights, std::make_shared<const Blob>(bytes), pack});
  return jobs_.back().to;
}

Packer::Data Packer::add(const kernels::PackBlocksProblem& problem, const Data& codes,
                         const Data& scales, const Data& zero_points) {
  const auto packed = std::make_shared<const Blob>(kernels::cpu::packed_bytes(problem));
  const auto pack = [=, blob = packed.get()](const std::byte* from, std::byte* to) {
    using Slots = kernels::PackBlocksProblem;
    std::array<void*, Slots::zero_points + 1> operands{};
    operands[Slots::codes] = const_cast<std::byte*>(from);
    operands[Slots::packed] = to;
    operands[Slots::scales] = scales->data();
    operands[Slots::zero_points] = zero_points ? zero_points->data() : nullptr;
    blob->prefault(0, blob->size());
    const kernels::cpu::KernelPointer kernel = kernels::cpu::make_kernel(problem, 1);
    kernels::cpu::KernelRun run(*kernel, operands.data());
    run_yielding(run);
  };
  if (packed->size() < least_queued_bytes) {
    pack(codes->data(), packed->data());
  } else {
    jobs_.push_back({codes, packed, pack});
  }
  return packed;
}

void Packer::finish(std::size_t threads) {
  // With the largest first, the threads end together and each one's spare memory only shrinks.
  std::ranges::stable_sort(jobs_, std::greater(), [](const Job& job) { return job.from->size(); });
  std::array<std::optional<Blob>, most_loading_threads> spares;
  parallel_for(jobs_.size(), threads, [&](std::size_t index, std::size_t thread) {
    const Job job = std::move(jobs_[index]);
    const std::size_t bytes = job.from->size();
    std::optional<Blob>& spare = spares[thread];
    if (spare && spare->size() > 2 * bytes) spare.reset();
    if (job.from != job.to) return job.pack(job.from->data(), job.to->data());
    if (!spare) spare.emplace(bytes);
    copy_yielding(spare->data(), job.from->data(), bytes);
    job.pack(spare->data(), job.to->data());
  });
  jobs_.clear();
}

}  // namespace headrace::compiler
