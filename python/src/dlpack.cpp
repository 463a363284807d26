#include "dlpack.hpp"

#include "base/fail.hpp"
#include "headrace/context.hpp"
#include "interpreter.hpp"
#include "waits.hpp"

namespace headrace::python {
namespace {

using dlpack::Unversioned;
using dlpack::Versioned;

constexpr std::int64_t no_synchronization = -1;

/// A consumer renames the capsule, and then calls the deleter itself.
template <class Managed>
constexpr const char* capsule_name =
    std::is_same_v<Managed, Versioned> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* used_capsule_name =
    std::is_same_v<Managed, Versioned> ? "used_dltensor_versioned" : "used_dltensor";

[[noreturn]] void refuse(const std::string& reason) { throw nb::buffer_error(reason.c_str()); }

/// The protocol wants a `BufferError` for memory that cannot be taken.
template <class Function>
auto refusing(Function function) {
  try {
    return function();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) refuse(error.what());
    throw;
  }
}

template <class Managed>
Tensor consume(nb::handle capsule, Sharing sharing, const std::optional<Stream>& stream) {
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), capsule_name<Managed>);
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), used_capsule_name<Managed>) != 0) {
    throw nb::python_error();
  }
  const auto source =
      std::static_pointer_cast<Managed>(release_with_gil(managed, [](void* resource) {
        auto* const dropped = static_cast<Managed*>(resource);
        if (dropped->deleter != nullptr) dropped->deleter(dropped);
      }));
  return refusing([&] {
    // A copy on a GPU may wait for memory.
    std::optional<WithoutGil> unlocked;
    if (stream) unlocked.emplace();
    return dlpack::import_tensor(source, sharing, stream);
  });
}

/// The stream that a producer on CUDA is to order its work before.
Stream consumer_on_cuda(DlpackDevice device, const Stream* preferred) {
  if (preferred != nullptr && dlpack::can_import(device, *preferred)) return *preferred;
  const std::string id = fmt::format("cuda:{}", device.second);
  return nb::cast<Stream>(imported("headrace._arrays", "import_stream")(id));
}

template <class Managed>
nb::object capsule_of(Managed* managed) {
  PyObject* const capsule = PyCapsule_New(managed, capsule_name<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, capsule_name<Managed>) == 0) return;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, capsule_name<Managed>));
    unused->deleter(unused);
  });
  if (capsule == nullptr) {
    managed->deleter(managed);
    throw nb::python_error();
  }
  return nb::steal(capsule);
}

Tensor copy_on_its_device(const Tensor& tensor) {
  wait_for_tensor(tensor);
  if (tensor.buffer().host_accessible()) {
    return Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes());
  }
  const Stream stream = tensor.buffer().context().create_stream({.non_blocking = true});
  Tensor copy = allocate_tensor(stream, tensor.dtype(), tensor.shape());
  stream.copy(copy.buffer(), tensor.buffer());
  wait_interruptibly([&](Timeout slice) { return stream.synchronize_for(slice); });
  return copy;
}

}  // namespace

Tensor from_dlpack(nb::handle producer, Sharing sharing, const Stream* stream) {
  const nb::object device = producer.attr("__dlpack_device__")();
  const int device_type = nb::cast<int>(nb::int_(device[0]));
  std::optional<Stream> consumer;
  nb::object handle = nb::none();
  if (refusing([&] { return dlpack::needs_stream(device_type); })) {
    consumer = consumer_on_cuda({device_type, nb::cast<int>(device[1])}, stream);
    // DLPack has no stream 0: it calls the legacy stream 1.
    const auto native = reinterpret_cast<std::uintptr_t>(consumer->native_handle());
    handle = nb::int_(std::max<std::uintptr_t>(native, 1));
  }
  const nb::object capsule = imported("headrace._arrays", "dlpack_capsule")(producer, handle);
  return PyCapsule_IsValid(capsule.ptr(), capsule_name<Versioned>) != 0
             ? consume<Versioned>(capsule, sharing, consumer)
             : consume<Unversioned>(capsule, sharing, consumer);
}

DlpackDevice dlpack_device(const Tensor& tensor) {
  return dlpack::device_holding(placed(tensor).buffer());
}

Hinted<"typing.Any"> to_dlpack(const Tensor& tensor, std::optional<std::int64_t> stream,
                               std::optional<std::pair<int, int>> max_version,
                               std::optional<DlpackDevice> device, std::optional<bool> copy) {
  const DlpackDevice own = dlpack_device(tensor);
  const bool moves = device.value_or(own) != own;
  if (moves && (device != DlpackDevice{dlpack::cpu, 0} || copy == false)) {
    refuse(
        fmt::format("the tensor is on DLPack's device ({}, {}), and moves only by a copy to the "
                    "host; ({}, {}) was asked for",
                    own.first, own.second, device->first, device->second));
  }
  if (stream && stream != no_synchronization) {
    if (moves || own.first != dlpack::cuda)
      reject("__dlpack__: only a tensor on CUDA takes a stream");
    if (*stream <= 0) reject("__dlpack__: a CUDA stream is -1, 1, 2 or a handle, not {}", *stream);
  }
  // The run may still be held on the host, where no event of the device stands for it yet. Waiting
  // here orders it before any stream.
  if (stream != no_synchronization) wait_for_tensor(tensor);

  const bool copied = moves || copy == true;
  const Tensor given = moves ? to_host(tensor) : copied ? copy_on_its_device(tensor) : tensor;
  if (!max_version || max_version->first < 1) return capsule_of(dlpack::export_unversioned(given));
  Versioned* const managed = dlpack::export_versioned(given);
  if (copied) managed->flags = Versioned::copied;
  return capsule_of(managed);
}

}  // namespace headrace::python
