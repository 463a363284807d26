// Headrace's own declarations of cuDNN, against NVIDIA's headers where the build has found them.

#ifdef HEADRACE_WITH_CUDA

#include <gtest/gtest.h>

#include "driver/cuda/cudnn_api.hpp"

#ifdef HEADRACE_WITH_CUDNN_HEADERS
#include <cudnn.h>

namespace headrace::driver::cuda::cudnn {
namespace {

/// The type of NVIDIA's that one of ours stands for.
template <class Ours>
struct Theirs : std::type_identity<Ours> {};
template <class Result, class... Parameters>
struct Theirs<Result(Parameters...)>
    : std::type_identity<typename Theirs<Result>::type(typename Theirs<Parameters>::type...)> {};

#define STANDS_FOR(Ours, Real)                 \
  static_assert(sizeof(Ours) == sizeof(Real)); \
  template <>                                  \
  struct Theirs<Ours> : std::type_identity<Real> {}
STANDS_FOR(Status, cudnnStatus_t);
STANDS_FOR(Type, cudnnDataType_t);
STANDS_FOR(Format, cudnnTensorFormat_t);
STANDS_FOR(Mode, cudnnConvolutionMode_t);
STANDS_FOR(Math, cudnnMathType_t);
STANDS_FOR(Algorithm, cudnnConvolutionFwdAlgo_t);
STANDS_FOR(ActivationMode, cudnnActivationMode_t);
STANDS_FOR(Nan, cudnnNanPropagation_t);

#define SAME_SIGNATURE(name, signature) \
  static_assert(std::is_same_v<Theirs<signature>::type, decltype(::name)>);
HEADRACE_CUDNN_FUNCTIONS(SAME_SIGNATURE)

template <class Ours>
constexpr bool same_value(Ours ours, typename Theirs<Ours>::type theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
static_assert(same_value(Status::success, CUDNN_STATUS_SUCCESS));
static_assert(same_value(Status::sublibrary_version_mismatch,
                         CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH));
#if CUDNN_VERSION >= 90200
static_assert(same_value(Status::sublibrary_loading_failed,
                         CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED));
#endif
static_assert(same_value(Status::bad_parameter, CUDNN_STATUS_BAD_PARAM));
static_assert(same_value(Status::not_supported, CUDNN_STATUS_NOT_SUPPORTED));
static_assert(same_value(Status::sublibrary_unavailable,
                         CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE));
static_assert(same_value(Status::host_allocation_failed,
                         CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED));
static_assert(same_value(Status::device_allocation_failed,
                         CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED));
static_assert(same_value(Status::execution_failed, CUDNN_STATUS_EXECUTION_FAILED));
static_assert(same_value(Type::f32, CUDNN_DATA_FLOAT));
static_assert(same_value(Type::f16, CUDNN_DATA_HALF));
static_assert(same_value(Type::bf16, CUDNN_DATA_BFLOAT16));
static_assert(same_value(Format::nhwc, CUDNN_TENSOR_NHWC));
static_assert(same_value(Mode::cross_correlation, CUDNN_CROSS_CORRELATION));
static_assert(same_value(Math::tensor_cores, CUDNN_TENSOR_OP_MATH));
static_assert(same_value(Math::fma, CUDNN_FMA_MATH));
static_assert(same_value(Algorithm::implicit_precomputed_gemm,
                         CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM));
static_assert(same_value(ActivationMode::identity, CUDNN_ACTIVATION_IDENTITY));
static_assert(same_value(Nan::unspecified, CUDNN_NOT_PROPAGATE_NAN));

}  // namespace
}  // namespace headrace::driver::cuda::cudnn
#endif

// The checks are made when this file is compiled. The test tells whether they were.
TEST(CudaLoading, TheDeclarationsOfCudnnMatchItsHeaders) {
#ifndef HEADRACE_WITH_CUDNN_HEADERS
  GTEST_SKIP() << "the build found no cuDNN 9; set HEADRACE_CUDNN_INCLUDE_DIR to its headers";
#endif
}

#endif
