#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

hr_status* hr_tensor_create(hr_dtype dtype, const int64_t* sizes, size_t rank, const void* data,
                            size_t bytes, hr_tensor** tensor) {
  return give(__func__, tensor, [&] {
    const DType type = to_dtype(dtype);
    const Shape shape = shape_of(sizes, rank);
    // Checked before the copy, which would read as far as a wrong size says.
    if (const std::size_t needed = shape.element_count() * size_of(type); bytes != needed) {
      refuse("{} {} takes {} bytes, got {}", to_string(type), to_string(shape), needed, bytes);
    }
    return Tensor::from_bytes(type, shape, bytes_of(data, bytes));
  });
}

hr_status* hr_tensor_empty(hr_stream* stream, hr_dtype dtype, const int64_t* sizes, size_t rank,
                           hr_tensor** tensor) {
  return give(__func__, tensor,
              [&] { return Tensor::empty(get(stream), to_dtype(dtype), shape_of(sizes, rank)); });
}

hr_status* hr_tensor_wrap(hr_buffer* buffer, hr_dtype dtype, const int64_t* sizes, size_t rank,
                          hr_tensor** tensor) {
  return give(__func__, tensor,
              [&] { return Tensor::wrap(get(buffer), to_dtype(dtype), shape_of(sizes, rank)); });
}

hr_status* hr_tensor_load(const char* path, hr_tensor** tensor) {
  return give(__func__, tensor, [&] { return load_npy(path_of(path)); });
}

hr_status* hr_tensor_save(hr_tensor* tensor, const char* path) {
  return call(__func__, [&] { save_npy(path_of(path), get(tensor)); });
}

hr_status* hr_tensor_dtype(hr_tensor* tensor, hr_dtype* dtype) {
  return give(__func__, dtype, [&] { return get(tensor).dtype(); });
}

hr_status* hr_tensor_shape(hr_tensor* tensor, const int64_t** sizes, size_t* rank) {
  return give(__func__, sizes, [&] {
    std::size_t& axes = output(rank);
    const Tensor data = get(tensor);
    axes = data.shape().size();
    return data.shape().data();
  });
}

hr_status* hr_tensor_buffer(hr_tensor* tensor, hr_buffer** buffer) {
  return give(__func__, buffer, [&] { return get(tensor).buffer(); });
}

hr_status* hr_tensor_wait(hr_tensor* tensor, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time,
               [&](Timeout limit) { return get(tensor).wait_for(limit); });
}

hr_status* hr_tensor_clear_error(hr_tensor* tensor) {
  return call(__func__, [&] { get(tensor).clear_error(); });
}

hr_status* hr_tensor_data(hr_tensor* tensor, void** data, size_t* bytes) {
  return give(__func__, data, [&] {
    std::size_t& size = output(bytes);
    const std::span<std::byte> elements = get(tensor).bytes();
    size = elements.size();
    return elements.data();
  });
}

hr_status* hr_tensor_read(hr_tensor* tensor, void* destination, size_t bytes) {
  return call(__func__, [&] {
    const std::span place = span_of(static_cast<std::byte*>(destination), bytes, "the destination");
    const Tensor host = get(tensor).to_host();
    if (bytes != host.size_in_bytes()) {
      refuse("{} {} takes {} bytes, got {}", to_string(host.dtype()), to_string(host.shape()),
             host.size_in_bytes(), bytes);
    }
    std::ranges::copy(host.bytes(), place.begin());
  });
}

hr_status* hr_tensor_from_dlpack(DLManagedTensorVersioned* source, hr_stream* stream,
                                 hr_tensor** tensor) {
  return give(__func__, tensor,
              [&] { return from_dlpack(required(source, "the source"), get_optional(stream)); });
}

hr_status* hr_tensor_to_dlpack(hr_tensor* tensor, DLManagedTensorVersioned** result) {
  return give(__func__, result, [&] { return to_dlpack(get(tensor)); });
}

hr_status* hr_tensor_from_unversioned_dlpack(DLManagedTensor* source, hr_stream* stream,
                                             hr_tensor** tensor) {
  return give(__func__, tensor,
              [&] { return from_dlpack(required(source, "the source"), get_optional(stream)); });
}

hr_status* hr_tensor_to_unversioned_dlpack(hr_tensor* tensor, DLManagedTensor** result) {
  return give(__func__, result, [&] { return to_unversioned_dlpack(get(tensor)); });
}
