#pragma once

// The part of cuDNN 9 that Headrace calls. It is declared here because no CUDA toolkit comes with
// cuDNN's headers. A test holds it to those headers, where they are installed.

#include <cstddef>
#include <type_traits>

struct CUstream_st;
struct cudnnContext;
struct cudnnTensorStruct;
struct cudnnFilterStruct;
struct cudnnConvolutionStruct;
struct cudnnActivationStruct;

namespace headrace::driver::cuda::cudnn {

using Handle = cudnnContext*;
using Tensor = cudnnTensorStruct*;
using Filter = cudnnFilterStruct*;
using Convolution = cudnnConvolutionStruct*;
using Activation = cudnnActivationStruct*;

/// The thousands are a status's category.
enum class Status {
  success = 0,
  sublibrary_version_mismatch = 1002,
  sublibrary_loading_failed = 1008,
  bad_parameter = 2000,
  not_supported = 3000,
  sublibrary_unavailable = 3009,
  host_allocation_failed = 4003,
  device_allocation_failed = 4004,
  execution_failed = 5000,
};
enum class Type { f32 = 0, f16 = 2, bf16 = 9 };
enum class Format { nhwc = 1 };
enum class Mode { cross_correlation = 1 };
enum class Math { tensor_cores = 1, fma = 3 };
enum class Algorithm { implicit_precomputed_gemm = 1 };
enum class ActivationMode { identity = 5 };
enum class Nan { unspecified = 0 };

// Sizes are given in the order of NCHW, whatever the format.
#define HEADRACE_CUDNN_FUNCTIONS(X)                                                               \
  X(cudnnGetVersion, std::size_t())                                                               \
  X(cudnnGetCudartVersion, std::size_t())                                                         \
  X(cudnnGetErrorString, const char*(Status))                                                     \
  X(cudnnCreate, Status(Handle*))                                                                 \
  X(cudnnSetStream, Status(Handle, CUstream_st*))                                                 \
  X(cudnnCreateTensorDescriptor, Status(Tensor*))                                                 \
  X(cudnnSetTensor4dDescriptor, Status(Tensor, Format, Type, int, int, int, int))                 \
  X(cudnnDestroyTensorDescriptor, Status(Tensor))                                                 \
  X(cudnnCreateFilterDescriptor, Status(Filter*))                                                 \
  X(cudnnSetFilter4dDescriptor, Status(Filter, Type, Format, int, int, int, int))                 \
  X(cudnnDestroyFilterDescriptor, Status(Filter))                                                 \
  X(cudnnCreateConvolutionDescriptor, Status(Convolution*))                                       \
  X(cudnnSetConvolution2dDescriptor,                                                              \
    Status(Convolution, int, int, int, int, int, int, Mode, Type))                                \
  X(cudnnSetConvolutionGroupCount, Status(Convolution, int))                                      \
  X(cudnnSetConvolutionMathType, Status(Convolution, Math))                                       \
  X(cudnnDestroyConvolutionDescriptor, Status(Convolution))                                       \
  X(cudnnCreateActivationDescriptor, Status(Activation*))                                         \
  X(cudnnSetActivationDescriptor, Status(Activation, ActivationMode, Nan, double))                \
  X(cudnnDestroyActivationDescriptor, Status(Activation))                                         \
  X(cudnnGetConvolutionForwardWorkspaceSize,                                                      \
    Status(Handle, Tensor, Filter, Convolution, Tensor, Algorithm, std::size_t*))                 \
  X(cudnnConvolutionForward,                                                                      \
    Status(Handle, const void*, Tensor, const void*, Filter, const void*, Convolution, Algorithm, \
           void*, std::size_t, const void*, Tensor, void*))                                       \
  X(cudnnConvolutionBiasActivationForward,                                                        \
    Status(Handle, const void*, Tensor, const void*, Filter, const void*, Convolution, Algorithm, \
           void*, std::size_t, const void*, Tensor, const void*, Tensor, const void*, Activation, \
           Tensor, void*))

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator.
#define HEADRACE_DECLARE(name, signature) std::add_pointer_t<signature> name = nullptr;
  HEADRACE_CUDNN_FUNCTIONS(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
};

}  // namespace headrace::driver::cuda::cudnn
