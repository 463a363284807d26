// cuDNN's legacy calls for forward convolutions of NHWC tensors.

#include <climits>
#include <thread>

#include "driver/cuda/cudnn_api.hpp"
#include "stand_in/cudnn/convolution.hpp"
#include "stand_in/driver/devices.hpp"

using namespace headrace::driver::cuda::cudnn;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator.
#define STAND_IN_DECLARE(name, signature) extern "C" std::type_identity_t<signature> name;
HEADRACE_CUDNN_FUNCTIONS(STAND_IN_DECLARE)

namespace stand_in {
namespace {

/// What tensor cores need.
constexpr std::size_t tensor_alignment = 16;

struct Session {
  const Context* context = nullptr;
  CUstream stream = nullptr;
  bool in_use = false;
};

auto& sessions() { return forever<Handles<Handle, Session>>("cuDNN handle"); }
auto& tensors() { return forever<Handles<Tensor, Images>>("tensor"); }
auto& filters() { return forever<Handles<Filter, Images>>("filter"); }
auto& convolutions() { return forever<Handles<Convolution, Windows>>("convolution"); }
auto& activations() { return forever<Handles<Activation, ActivationMode>>("activation"); }

template <class Body>
Status serve(const char* name, const Body& body) {
  try {
    const Call call(name);
    body();
    return Status::success;
  } catch (CUresult refusal) {
    if (refusal == CUDA_ERROR_INVALID_VALUE) return Status::bad_parameter;
    return refusal == CUDA_ERROR_NOT_SUPPORTED ? Status::not_supported : Status::execution_failed;
  }
}

template <class Descriptor, class Object>
Status create_in(Handles<Descriptor, Object>& (*all)(), const char* name, Descriptor* made) {
  return serve(name, [&] { *made = all().add(std::make_shared<Object>()); });
}

/// Lets other threads in for a moment, to catch one that uses the same handle.
Session& session_of(Handle handle) {
  Session& session = *sessions().at(handle);
  require_current(session.context, "cuDNN handle");
  if (session.in_use) violation("two threads use one cuDNN handle at once");
  session.in_use = true;
  {
    const Unlocked unlocked;
    std::this_thread::yield();
  }
  session.in_use = false;
  return session;
}

Images images_of(Format format, Type type, int count, int channels, int height, int width) {
  require_modelled(format == Format::nhwc &&
                   (type == Type::f32 || type == Type::f16 || type == Type::bf16));
  require(count > 0 && channels > 0 && height > 0 && width > 0);
  require(1.0 * count * channels * height * width <= INT_MAX, CUDA_ERROR_NOT_SUPPORTED);
  const FloatType narrow = type == Type::f16 ? FloatType::f16 : FloatType::bf16;
  return {type == Type::f32 ? FloatType::f32 : narrow, count, channels, height, width};
}

Convolving describe(Tensor image, Filter filter, Convolution windows, Tensor result,
                    Algorithm algorithm) {
  require_modelled(algorithm == Algorithm::implicit_precomputed_gemm);
  const Convolving it = {*tensors().at(image), *filters().at(filter), *tensors().at(result),
                         *convolutions().at(windows)};
  require(it.image.count > 0 && it.filter.count > 0 && it.windows.stride[0] > 0 &&
          it.fits_together());
  require(switches().cudnn_declines == 0 &&
              (it.image.type != FloatType::bf16 || architecture_of(current_context().device) >= 80),
          CUDA_ERROR_NOT_SUPPORTED);
  return it;
}

/// An index for each pixel of a result.
std::size_t workspace_for(const Convolving& it) {
  return sizeof(int) * it.result.height * it.result.width;
}

void queue(const Session& session, const Convolving& it, const Operands<const void*>& pointers,
           void* workspace, std::size_t workspace_bytes) {
  Stream& stream = stream_of(session.stream);
  require(pointers.a != nullptr && pointers.b != nullptr && pointers.addend != nullptr &&
          pointers.result != nullptr && pointers.a != pointers.result && workspace != nullptr &&
          workspace_bytes >= workspace_for(it));
  const auto span = [](const void* pointer, std::size_t bytes) {
    return pointer != nullptr ? aligned_span(pointer, bytes, tensor_alignment) : Span();
  };
  const Operands<Span> spans = {span(pointers.a, it.image.bytes()),
                                span(pointers.b, it.filter.bytes()),
                                span(pointers.addend, it.result.bytes()),
                                span(pointers.bias, it.result.channels * size_of(it.result.type)),
                                span(pointers.result, it.result.bytes())};
  Work work = library_work("cuDNN", spans, workspace, workspace_bytes, [it](const auto& data) {
    it.compute(data);
    if (switches().cudnn_wrong == 0) return;
    const std::int64_t last = it.result.elements() - 1;
    store_float(it.result.type, data.result, last,
                load_float(it.result.type, data.result, last) + 1);
  });
  require(switches().cudnn_fails == 0 && !is_refused(), CUDA_ERROR_LAUNCH_FAILED);
  ++counters().convolutions;
  submit(stream, std::move(work));
}

float scale(const void* pointer) {
  require(pointer != nullptr);
  return *static_cast<const float*>(pointer);
}

Status create(Handle* handle) {
  return serve("cudnnCreate", [&] {
    forbid_in_capture();
    may_drain();
    *handle = sessions().add(std::make_shared<Session>(Session{&current_context()}));
  });
}

}  // namespace

// Hiding the whole library would only have the real one found in another folder.
extern "C" decltype(&create) resolve_cudnn_create() {
  return switches().no_cudnn == 0 ? create : nullptr;
}

}  // namespace stand_in

using namespace stand_in;

[[gnu::ifunc("resolve_cudnn_create")]] Status cudnnCreate(Handle* handle);

std::size_t cudnnGetVersion() { return 91000; }
std::size_t cudnnGetCudartVersion() { return switches().cudnn_cuda; }

const char* cudnnGetErrorString(Status status) {
  if (status == Status::bad_parameter) return "CUDNN_STATUS_BAD_PARAM";
  return status == Status::not_supported ? "CUDNN_STATUS_NOT_SUPPORTED"
                                         : "CUDNN_STATUS_EXECUTION_FAILED";
}

Status cudnnSetStream(Handle handle, CUstream stream) {
  return serve(__func__, [&] {
    stream_of(stream);
    session_of(handle).stream = stream;
  });
}

Status cudnnCreateTensorDescriptor(Tensor* made) { return create_in(tensors, __func__, made); }
Status cudnnCreateFilterDescriptor(Filter* made) { return create_in(filters, __func__, made); }
Status cudnnCreateConvolutionDescriptor(Convolution* made) {
  return create_in(convolutions, __func__, made);
}
Status cudnnCreateActivationDescriptor(Activation* made) {
  return create_in(activations, __func__, made);
}

Status cudnnDestroyTensorDescriptor(Tensor tensor) {
  return serve(__func__, [&] { tensors().remove(tensor); });
}
Status cudnnDestroyFilterDescriptor(Filter filter) {
  return serve(__func__, [&] { filters().remove(filter); });
}
Status cudnnDestroyConvolutionDescriptor(Convolution convolution) {
  return serve(__func__, [&] { convolutions().remove(convolution); });
}
Status cudnnDestroyActivationDescriptor(Activation activation) {
  return serve(__func__, [&] { activations().remove(activation); });
}

Status cudnnSetTensor4dDescriptor(Tensor tensor, Format format, Type type, int count, int channels,
                                  int height, int width) {
  return serve(__func__, [&] {
    *tensors().at(tensor) = images_of(format, type, count, channels, height, width);
  });
}

Status cudnnSetFilter4dDescriptor(Filter filter, Type type, Format format, int outputs, int inputs,
                                  int height, int width) {
  return serve(__func__, [&] {
    *filters().at(filter) = images_of(format, type, outputs, inputs, height, width);
  });
}

Status cudnnSetConvolution2dDescriptor(Convolution convolution, int padding_y, int padding_x,
                                       int stride_y, int stride_x, int dilation_y, int dilation_x,
                                       Mode mode, Type sums) {
  return serve(__func__, [&] {
    require_modelled(mode == Mode::cross_correlation && sums == Type::f32);
    require(padding_y >= 0 && padding_x >= 0 && stride_y > 0 && stride_x > 0 && dilation_y > 0 &&
            dilation_x > 0);
    Windows& windows = *convolutions().at(convolution);
    windows.padding = {padding_y, padding_x};
    windows.stride = {stride_y, stride_x};
    windows.dilation = {dilation_y, dilation_x};
  });
}

Status cudnnSetConvolutionGroupCount(Convolution convolution, int groups) {
  return serve(__func__, [&] {
    require(groups > 0);
    convolutions().at(convolution)->groups = groups;
  });
}

Status cudnnSetConvolutionMathType(Convolution convolution, Math math) {
  return serve(__func__, [&] {
    require_modelled(math == Math::tensor_cores || math == Math::fma);
    convolutions().at(convolution)->allows_tf32 = math != Math::fma;
  });
}

Status cudnnSetActivationDescriptor(Activation activation, ActivationMode mode, Nan nan,
                                    double /*coefficient*/) {
  return serve(__func__, [&] {
    require_modelled(mode == ActivationMode::identity && nan == Nan::unspecified);
    *activations().at(activation) = mode;
  });
}

Status cudnnGetConvolutionForwardWorkspaceSize(Handle handle, Tensor image, Filter filter,
                                               Convolution convolution, Tensor result,
                                               Algorithm algorithm, std::size_t* bytes) {
  return serve(__func__, [&] {
    session_of(handle);
    *bytes = workspace_for(describe(image, filter, convolution, result, algorithm));
  });
}

Status cudnnConvolutionForward(Handle handle, const void* alpha, Tensor image, const void* x,
                               Filter filter, const void* w, Convolution convolution,
                               Algorithm algorithm, void* workspace, std::size_t workspace_bytes,
                               const void* beta, Tensor result, void* y) {
  return serve(__func__, [&] {
    const Session& session = session_of(handle);
    Convolving it = describe(image, filter, convolution, result, algorithm);
    it.alpha = scale(alpha);
    it.beta = scale(beta);
    queue(session, it, {.a = x, .b = w, .addend = y, .result = y}, workspace, workspace_bytes);
  });
}

Status cudnnConvolutionBiasActivationForward(Handle handle, const void* alpha, Tensor image,
                                             const void* x, Filter filter, const void* w,
                                             Convolution convolution, Algorithm algorithm,
                                             void* workspace, std::size_t workspace_bytes,
                                             const void* beta, Tensor addend, const void* z,
                                             Tensor bias, const void* b, Activation activation,
                                             Tensor result, void* y) {
  return serve(__func__, [&] {
    const Session& session = session_of(handle);
    Convolving it = describe(image, filter, convolution, result, algorithm);
    const ActivationMode mode = *activations().at(activation);
    require(b != nullptr);
    require(mode == ActivationMode::identity && *tensors().at(addend) == it.result &&
                *tensors().at(bias) == Images{it.result.type, 1, it.result.channels, 1, 1},
            CUDA_ERROR_NOT_SUPPORTED);
    it.alpha = scale(alpha);
    it.beta = scale(beta);
    queue(session, it, {x, w, z, b, y}, workspace, workspace_bytes);
  });
}
