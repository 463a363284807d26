// cuBLASLt's calls. A kernel that it chooses relies on all that it was promised, and is held to it.

#include <algorithm>
#include <array>
#include <cstring>

#include "stand_in/cublas/product.hpp"
#include "stand_in/driver/devices.hpp"
#include "stand_in/driver/library.hpp"
#include "stand_in/version.hpp"

namespace stand_in {
namespace {

constexpr std::uint32_t assumed_alignment = 256;
/// Those of the kernels that it has for every shape, best first.
constexpr std::uint32_t kernel_reductions[] = {CUBLASLT_REDUCTION_SCHEME_NONE,
                                               CUBLASLT_REDUCTION_SCHEME_INPLACE,
                                               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE};

struct Library {
  int device = 0;
};

/// Also what a choice of kernel holds.
struct Promises {
  std::uint64_t workspace = 0;
  std::array<std::uint32_t, 4> alignments = {assumed_alignment, assumed_alignment,
                                             assumed_alignment, assumed_alignment};
  std::uint32_t bias_alignment = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};
static_assert(sizeof(Promises) <= sizeof(cublasLtMatmulAlgo_t));

auto& libraries() { return forever<Handles<cublasLtHandle_t, Library>>("cuBLASLt handle"); }
auto& operations() { return forever<Handles<cublasLtMatmulDesc_t, Operation>>("product"); }
auto& layouts() { return forever<Handles<cublasLtMatrixLayout_t, Layout>>("layout"); }
auto& preferences() { return forever<Handles<cublasLtMatmulPreference_t, Promises>>("preference"); }

template <class Body>
cublasStatus_t serve(const char* name, const Body& body) {
  try {
    const Call call(name);
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (CUresult refusal) {
    return refusal == CUDA_ERROR_INVALID_VALUE ? CUBLAS_STATUS_INVALID_VALUE
                                               : CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

/// True if `which` is `attribute`. The width must be exactly the attribute's.
template <class Attribute, class Value>
bool take(Attribute which, Attribute attribute, Value& value, const void* bytes, std::size_t size) {
  if (which != attribute) return false;
  require(size == sizeof(Value));
  std::memcpy(&value, bytes, size);
  return true;
}

Product describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                 const std::array<cublasLtMatrixLayout_t, 4>& matrices) {
  if (libraries().at(handle)->device != current_context().device) {
    violation("%s is given the handle of another device", Call::name());
  }
  const auto layout = [&](int index) { return *layouts().at(matrices[index]); };
  const Product product = {*operations().at(operation), layout(0), layout(1), layout(2), layout(3)};
  require(product.fits_together());
  require_modelled(
      product.a.type == product.b.type && product.c.type == FloatType::f32 &&
      product.d.type == FloatType::f32 &&
      (product.a.type == FloatType::f32 || product.operation.compute == CUBLAS_COMPUTE_32F));
  return product;
}

void multiply(const Product& product, const Operands<std::byte*>& data) {
  product.compute(data);
  if (switches().cublas_wrong != 0 && product.d.bytes() > 0) {
    reinterpret_cast<float*>(data.result + product.d.bytes())[-1] += 1;
  }
}

cublasStatus_t create(cublasLtHandle_t* handle) {
  return serve("cublasLtCreate", [&] {
    forbid_in_capture();
    may_drain();
    require(architecture_of(current_context().device) >= oldest_architecture());
    *handle = libraries().add(std::make_shared<Library>(Library{current_context().device}));
  });
}

}  // namespace

// Hiding the whole library would only have the real one found in the toolkit's folder.
extern "C" decltype(&create) resolve_create() {
  return switches().no_cublas == 0 ? create : nullptr;
}

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::ifunc("resolve_create")]] cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle);

std::size_t cublasLtGetVersion() { return switches().cublas_version; }

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return serve(__func__, [&] {
    may_drain();
    libraries().remove(handle);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return serve(__func__, [&] {
    require_modelled(scale == CUDA_R_32F &&
                     (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                      compute == CUBLAS_COMPUTE_32F_FAST_16F));
    *handle = operations().add(std::make_shared<Operation>(Operation{compute}));
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return serve(__func__, [&] { operations().remove(handle); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t which,
                                              const void* value, std::size_t size) {
  return serve(__func__, [&] {
    Operation& it = *operations().at(handle);
    require_modelled(take(which, CUBLASLT_MATMUL_DESC_TRANSA, it.transpose_a, value, size) ||
                     take(which, CUBLASLT_MATMUL_DESC_TRANSB, it.transpose_b, value, size) ||
                     take(which, CUBLASLT_MATMUL_DESC_EPILOGUE, it.epilogue, value, size) ||
                     take(which, CUBLASLT_MATMUL_DESC_BIAS_POINTER, it.bias, value, size));
    require_modelled(it.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                     it.epilogue == CUBLASLT_EPILOGUE_BIAS);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  return serve(__func__, [&] {
    require_modelled(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF);
    const FloatType narrow = type == CUDA_R_16F ? FloatType::f16 : FloatType::bf16;
    *handle = layouts().add(std::make_shared<Layout>(
        Layout{type == CUDA_R_32F ? FloatType::f32 : narrow, static_cast<std::int64_t>(rows),
               static_cast<std::int64_t>(columns), leading}));
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return serve(__func__, [&] { layouts().remove(handle); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t which,
                                                const void* value, std::size_t size) {
  return serve(__func__, [&] {
    Layout& it = *layouts().at(handle);
    require_modelled(
        take(which, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, it.batch, value, size) ||
        take(which, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, it.batch_stride, value, size));
    require_modelled(it.batch > 0 && it.batch_stride >= 0);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return serve(__func__, [&] { *handle = preferences().add(std::make_shared<Promises>()); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return serve(__func__, [&] { preferences().remove(handle); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, std::size_t size) {
  return serve(__func__, [&] {
    auto& [workspace, alignments, unused, reductions] = *preferences().at(handle);
    require_modelled(
        take(which, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace, value, size) ||
        take(which, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions, value, size) ||
        take(which, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0], value, size) ||
        take(which, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1], value, size) ||
        take(which, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2], value, size) ||
        take(which, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3], value, size));
    require(std::ranges::count(alignments, 0) == 0);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  return serve(__func__, [&] {
    const Product product = describe(handle, operation, {a, b, c, d});
    require(wanted > 0);
    *count = 0;
    if (switches().cublas_declines != 0) return;
    if (product.a.type == FloatType::bf16 && architecture_of(current_context().device) < 80) return;
    Promises promises = *preferences().at(preference);
    const std::uintptr_t bias = product.operation.bias | assumed_alignment;
    promises.bias_alignment = bias & -bias;
    for (const std::uint32_t reduction : kernel_reductions) {
      if (*count == wanted || (reduction & ~promises.reductions) != 0) continue;
      cublasLtMatmulHeuristicResult_t& result = results[(*count)++];
      result = {.workspaceSize = promises.workspace, .state = CUBLAS_STATUS_SUCCESS};
      std::memcpy(result.algo.data, &promises, sizeof(promises));
    }
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* choice,
                              void* workspace, std::size_t workspace_size, cudaStream_t queue) {
  return serve(__func__, [&] {
    Stream& stream = stream_of(queue);
    Product product = describe(handle, operation, {a_layout, b_layout, c_layout, d_layout});
    product.alpha = *static_cast<const float*>(alpha);
    product.beta = *static_cast<const float*>(beta);
    require_modelled(choice != nullptr);
    // The heuristic of an old version chooses kernels whose grid is then too large.
    require(
        switches().cublas_version >= 120205 ||
            std::max<std::int64_t>({product.d.rows, product.d.columns, product.d.batch}) <= 65535,
        CUDA_ERROR_LAUNCH_FAILED);
    Promises promised;
    std::memcpy(static_cast<void*>(&promised), choice->data, sizeof(promised));
    require(promised.bias_alignment != 0 && workspace_size >= promised.workspace);

    Operands<Span> spans = {.a = aligned_span(a, product.a.bytes(), promised.alignments[0]),
                            .b = aligned_span(b, product.b.bytes(), promised.alignments[1]),
                            .addend = aligned_span(c, product.c.bytes(), promised.alignments[2]),
                            .result = aligned_span(d, product.d.bytes(), promised.alignments[3])};
    if (product.operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
      // Real kernels have faulted on less than 16, whatever they were told.
      spans.bias =
          aligned_span(reinterpret_cast<const void*>(product.operation.bias),
                       product.d.rows * sizeof(float), std::max(promised.bias_alignment, 16U));
    }
    Work work =
        library_work("cuBLASLt", spans, workspace, promised.workspace > 0 ? workspace_size : 0,
                     [product](const auto& data) { multiply(product, data); });
    require(!is_refused(), CUDA_ERROR_OUT_OF_MEMORY);
    ++counters().products;
    submit(stream, std::move(work));
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
