#pragma once

// DLPack's layouts, and the conversions that the C++ API and the Python extension share.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "headrace/export.hpp"
#include "headrace/stream.hpp"
#include "headrace/tensor.hpp"

namespace headrace::dlpack {

enum DeviceType { cpu = 1, cuda = 2, cuda_host = 3, opencl = 4, metal = 8, cuda_managed = 13 };

/// DLPack's kind of device, and the device's number.
using Device = std::pair<int, int>;

struct Description {
  void* data;
  std::int32_t device_type;
  std::int32_t device_number;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* sizes;
  std::int64_t* strides;  // In elements. Null means row-major.
  std::uint64_t byte_offset;
};

struct Unversioned {
  Description tensor;
  void* manager;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* manager;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Description tensor;
};

/// What a tensor over foreign memory is for, which decides when the memory is copied. That of
/// the wrong layout is never shared.
enum class Sharing {
  read,   ///< Read-only memory is shared too.
  keep,   ///< The application gets the tensor and may write it, so read-only memory is copied.
  write,  ///< A copy would lose the writes, so what cannot be shared is refused.
};

/// Whether memory of that kind is a GPU's. Throws for a kind that cannot be imported.
HEADRACE_INTERNAL bool needs_stream(int device_type);
/// Whether the stream can use the memory of a device that needs one.
HEADRACE_INTERNAL bool can_import(Device device, const Stream& stream);

/// These keep `source` for as long as its memory is used. A GPU's tensor is ready after the work
/// that `stream` has now, like the result of a run.
HEADRACE_INTERNAL Tensor import_tensor(const std::shared_ptr<Versioned>& source, Sharing sharing,
                                       const std::optional<Stream>& stream);
HEADRACE_INTERNAL Tensor import_tensor(const std::shared_ptr<Unversioned>& source, Sharing sharing,
                                       const std::optional<Stream>& stream);

HEADRACE_INTERNAL Device device_holding(const Buffer& memory);

/// These do not wait for the tensor's elements.
HEADRACE_INTERNAL Versioned* export_versioned(const Tensor& tensor);
HEADRACE_INTERNAL Unversioned* export_unversioned(const Tensor& tensor);

}  // namespace headrace::dlpack
