#include "headrace/dlpack.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "headrace/context.hpp"
#include "runtime/access.hpp"
#include "runtime/dlpack.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace {
namespace dlpack {
namespace {

enum TypeCode {
  signed_code = 0,
  unsigned_code = 1,
  float_code = 2,
  bfloat_code = 4,
  bool_code = 6
};

TypeCode type_code(DType dtype) {
  if (dtype == DType::boolean) return bool_code;
  if (dtype == DType::bf16) return bfloat_code;
  if (is_floating(dtype)) return float_code;
  return is_signed_integer(dtype) ? signed_code : unsigned_code;
}

DType element_type(const Description& tensor) {
  for (const detail::DTypeTraits& type : detail::dtype_table) {
    if (tensor.lanes == 1 && type_code(type.dtype) == tensor.type_code &&
        8 * type.bytes == tensor.bits)
      return type.dtype;
  }
  fail(ErrorCode::unsupported, "DLPack's type {} of {} bits and {} lanes is not a type of tensor",
       tensor.type_code, tensor.bits, tensor.lanes);
}

std::vector<std::int64_t> row_major_strides(const Shape& shape) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_row_major(const Shape& shape, const std::int64_t* strides) {
  if (strides == nullptr) return true;
  const std::vector<std::int64_t> expected = row_major_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != expected[axis]) return false;
  }
  return true;
}

Tensor copy_strided(DType dtype, const Shape& shape, const std::byte* source,
                    const std::int64_t* strides) {
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  Tensor dense = Tensor::zeros(dtype, shape);
  const std::span<std::byte> bytes = dense.bytes();
  std::vector<std::int64_t> index(shape.size());
  std::int64_t offset = 0;
  for (std::size_t done = 0; done < bytes.size(); done += width) {
    std::memcpy(&bytes[done], source + offset * width, width);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return dense;
}

/// Another major version may lay the rest out differently.
void check_version(const Versioned& source) {
  if (source.major != 1) reject("expected DLPack 1, got {}", source.major);
}

void check_stream(const Description& source, const Stream& stream) {
  if (can_import({source.device_type, source.device_number}, stream)) return;
  reject("DLPack: importing memory of cuda:{} takes a stream of that device, got {}",
         source.device_number, stream.context().device());
}

Tensor import_described(const std::shared_ptr<Description>& source, std::uint64_t flags,
                        Sharing sharing, const std::optional<Stream>& stream) {
  const bool on_gpu = needs_stream(source->device_type);
  if (on_gpu && !stream) reject("DLPack: importing CUDA memory takes a stream of its device");
  const DType dtype = element_type(*source);
  if (source->rank < 0 || (source->rank > 0 && source->sizes == nullptr)) {
    reject("DLPack: a tensor of rank {} has no sizes", source->rank);
  }
  Shape shape;
  shape.assign(source->sizes, source->sizes + source->rank);
  const std::size_t bytes = shape.element_count() * size_of(dtype);
  if (bytes == 0) return Tensor::zeros(dtype, shape);
  if (source->data == nullptr) reject("DLPack: a tensor of {} has no data", to_string(shape));

  std::byte* const data = static_cast<std::byte*>(source->data) + source->byte_offset;
  const bool dense = is_row_major(shape, source->strides);
  const bool shareable = dense && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0 &&
                         ((flags & Versioned::read_only) == 0 || sharing == Sharing::read);
  if (sharing == Sharing::write && (!shareable || (flags & Versioned::copied) != 0)) {
    reject("a tensor that is to be filled must be writeable, contiguous and aligned");
  }
  if (!on_gpu) {
    if (shareable) return Tensor::wrap(wrap_host_memory(data, bytes, source), dtype, shape);
    return dense ? Tensor::from_bytes(dtype, shape, {data, bytes})
                 : copy_strided(dtype, shape, data, source->strides);
  }

  if (!dense) reject("a tensor on a GPU must be contiguous");
  const Buffer memory = stream->context().wrap_memory(data, bytes, [owner = source] {});
  Tensor tensor =
      shareable ? Tensor::wrap(memory, dtype, shape) : Tensor::empty(*stream, dtype, shape);
  if (!shareable) stream->copy(tensor.buffer(), memory);
  const Event produced = stream->record({.timing = false});
  const std::lock_guard lock(detail::use_order_mutex());
  detail::TensorState::of(tensor).order.set_writer(produced);
  return tensor;
}

/// The producer's deleter is called only if the import succeeds.
template <class Managed>
Tensor take_over(Managed* source, const std::optional<Stream>& stream) {
  if (source == nullptr) reject("from_dlpack: the tensor is null");
  if constexpr (std::is_same_v<Managed, Versioned>) check_version(*source);
  if (stream && needs_stream(source->tensor.device_type)) check_stream(source->tensor, *stream);
  const auto taken = std::make_shared<bool>(false);
  const std::shared_ptr<Managed> owner(source, [taken](Managed* dropped) {
    if (*taken && dropped->deleter != nullptr) dropped->deleter(dropped);
  });
  Tensor tensor = import_tensor(owner, Sharing::keep, stream);
  *taken = true;
  return tensor;
}

template <class Managed>
Managed* export_as(const Tensor& tensor) {
  struct Export {
    Managed managed;
    Buffer memory;
    Shape sizes;
    std::vector<std::int64_t> strides;
  };
  auto owner = std::make_unique<Export>(
      Export{{}, tensor.buffer(), tensor.shape(), row_major_strides(tensor.shape())});
  const auto [device_type, device_number] = device_holding(owner->memory);
  const bool on_host = device_type == cpu;
  Managed& managed = owner->managed;
  managed.tensor = {.data = on_host ? host_address(owner->memory) : owner->memory.native_handle(),
                    .device_type = device_type,
                    .device_number = device_number,
                    .rank = static_cast<std::int32_t>(owner->sizes.size()),
                    .type_code = static_cast<std::uint8_t>(type_code(tensor.dtype())),
                    .bits = static_cast<std::uint8_t>(8 * size_of(tensor.dtype())),
                    .lanes = 1,
                    .sizes = owner->sizes.data(),
                    .strides = owner->strides.data(),
                    .byte_offset = on_host ? 0 : owner->memory.native_offset()};
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager); };
  managed.manager = owner.release();
  return &managed;
}

}  // namespace

bool needs_stream(int device_type) {
  if (device_type == cuda || device_type == cuda_managed) return true;
  if (device_type == cpu || device_type == cuda_host) return false;
  reject("DLPack's device type {} cannot be imported: only host and CUDA memory can", device_type);
}

bool can_import(Device device, const Stream& stream) {
  const Context context = stream.context();
  // Every GPU can use managed memory, and DLPack numbers it 0 whichever GPU made it.
  if (device.first == cuda_managed) return context.properties().kind == DeviceKind::cuda;
  return context.device() == fmt::format("cuda:{}", device.second);
}

Tensor import_tensor(const std::shared_ptr<Versioned>& source, Sharing sharing,
                     const std::optional<Stream>& stream) {
  check_version(*source);
  return import_described({source, &source->tensor}, source->flags, sharing, stream);
}

Tensor import_tensor(const std::shared_ptr<Unversioned>& source, Sharing sharing,
                     const std::optional<Stream>& stream) {
  return import_described({source, &source->tensor}, 0, sharing, stream);
}

Device device_holding(const Buffer& memory) {
  if (memory.host_accessible()) return {cpu, 0};
  const Context context = memory.context();
  const std::string& id = context.device();
  const int index = std::atoi(id.c_str() + id.find(':') + 1);
  switch (context.properties().kind) {
    case DeviceKind::cuda:
      return {cuda, index};
    case DeviceKind::opencl:
      return {opencl, index};
    case DeviceKind::metal:
      return {metal, index};
    case DeviceKind::cpu:
      break;
  }
  return {cpu, 0};
}

Versioned* export_versioned(const Tensor& tensor) { return export_as<Versioned>(tensor); }

Unversioned* export_unversioned(const Tensor& tensor) { return export_as<Unversioned>(tensor); }

}  // namespace dlpack

Tensor from_dlpack(DLManagedTensorVersioned* source, const std::optional<Stream>& stream) {
  return dlpack::take_over(reinterpret_cast<dlpack::Versioned*>(source), stream);
}

Tensor from_dlpack(DLManagedTensor* source, const std::optional<Stream>& stream) {
  return dlpack::take_over(reinterpret_cast<dlpack::Unversioned*>(source), stream);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  tensor.wait();
  return reinterpret_cast<DLManagedTensorVersioned*>(dlpack::export_versioned(tensor));
}

DLManagedTensor* to_unversioned_dlpack(const Tensor& tensor) {
  tensor.wait();
  return reinterpret_cast<DLManagedTensor*>(dlpack::export_unversioned(tensor));
}

}  // namespace headrace
