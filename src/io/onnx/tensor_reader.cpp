#include "io/onnx/tensor_reader.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "base/parallel.hpp"
#include "base/yielding.hpp"
#include "io/onnx/external_data.hpp"
#include "io/onnx/file_image.hpp"

namespace headrace::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By their numbers in TensorProto.DataType.
constexpr ElementType element_types[] = {{"undefined"},
                                         {"float", DType::f32},
                                         {"uint8", DType::u8},
                                         {"int8", DType::i8},
                                         {"uint16", DType::u16},
                                         {"int16", DType::i16},
                                         {"int32", DType::i32},
                                         {"int64", DType::i64},
                                         {"string"},
                                         {"bool", DType::boolean},
                                         {"float16", DType::f16},
                                         {"double", DType::f64},
                                         {"uint32", DType::u32},
                                         {"uint64", DType::u64},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", DType::bf16},
                                         {"float8e4m3fn"},
                                         {"float8e4m3fnuz"},
                                         {"float8e5m2"},
                                         {"float8e5m2fnuz"},
                                         {"uint4"},
                                         {"int4"},
                                         {"float4e2m1"},
                                         {"float8e8m0"},
                                         {"uint2"},
                                         {"int2"}};

bool is_listed(std::int64_t data_type) {
  return data_type >= 0 && data_type < std::ssize(element_types);
}

std::size_t parse_size(const std::string& text, std::size_t fallback) {
  if (text.empty()) return fallback;
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    reject("\"{}\" is not an offset or a length", text);
  return value;
}

void check_size(const TensorProto& tensor, std::size_t expected, std::size_t given,
                std::string_view unit) {
  if (given != expected) {
    reject("its shape {} takes {} {}, but it has {}", to_string(tensor.shape), expected, unit,
           given);
  }
}

}  // namespace

std::optional<DType> find_dtype(std::int64_t data_type) {
  return is_listed(data_type) ? element_types[data_type].dtype : std::nullopt;
}

int data_type_of(DType dtype) {
  int number = 1;
  while (find_dtype(number) != dtype) ++number;
  return number;
}

int data_type_named(std::string_view name) {
  const auto* const found = std::ranges::find_if(element_types, [&](const ElementType& type) {
    return std::ranges::equal(name, type.name, {},
                              [](unsigned char each) { return std::tolower(each); });
  });
  return found != std::end(element_types) ? static_cast<int>(found - element_types) : 0;
}

std::string type_name(std::int64_t data_type) {
  return is_listed(data_type) ? std::string(element_types[data_type].name)
                              : fmt::format("number {}", data_type);
}

ir::Type TensorReader::type(const TensorProto& tensor) {
  const auto dtype = find_dtype(tensor.data_type);
  if (!dtype) fail(ErrorCode::unsupported, "the element type {}", type_name(tensor.data_type));
  limits::check_rank(tensor.shape.size());
  // Refuses a negative size, which the IR would take for an unknown one.
  tensor.shape.element_count();
  return {*dtype, tensor.shape};
}

std::shared_ptr<const Blob> TensorReader::read(const TensorProto& tensor) {
  std::shared_ptr<const Blob> blob = start_read(tensor);
  finish_reads();
  return blob;
}

void TensorReader::finish_reads() {
  const std::vector<Piece> pieces = std::exchange(queued_, {});
  parallel_for(pieces.size(), threads_, [&](std::size_t index, std::size_t /*thread*/) {
    const auto& [file, file_offset, blob, offset, size] = pieces[index];
    blob->prefault(offset, size);
    file->read(file_offset + offset, {blob->data() + offset, size});
  });
}

void TensorReader::check_unchanged() const {
  if (file_ != nullptr) file_->check_unchanged();
  if (external_) external_->check_unchanged();
}

std::shared_ptr<Blob> TensorReader::queue_read(const io::InputFile& file, std::size_t offset,
                                               std::size_t bytes) {
  // Whole huge pages, so that two threads never wait for the same one.
  constexpr std::size_t piece = std::size_t{4} << 20, least_shared = std::size_t{64} << 10;
  auto blob = std::make_shared<Blob>(bytes);
  if (bytes < least_shared) {
    file.read(offset, {blob->data(), bytes});
    return blob;
  }
  for (std::size_t done = 0; done < bytes; done += piece)
    queued_.push_back({&file, offset, blob, done, std::min(piece, bytes - done)});
  return blob;
}

std::shared_ptr<const Blob> TensorReader::start_read(const TensorProto& tensor) {
  const ir::Type stored = type(tensor);
  std::shared_ptr<Blob> blob;
  if (tensor.external) {
    blob = read_external(tensor, stored.bytes());
  } else if (tensor.raw) {
    check_size(tensor, stored.bytes(), tensor.raw->size(), "bytes");
    count_bytes(stored.bytes());
    blob = read_raw(*tensor.raw);
  } else {
    check_size(tensor, stored.element_count(), tensor.words.size(), "values");
    count_bytes(stored.bytes());
    blob = std::make_shared<Blob>(stored.bytes());
    const std::size_t width = size_of(stored.dtype);
    for (std::size_t index = 0; index < tensor.words.size(); ++index) {
      std::memcpy(blob->data() + index * width, &tensor.words[index], width);
    }
  }
  if (stored.dtype == DType::boolean) {
    finish_reads();
    io::normalize_booleans({blob->data(), blob->size()});
  }
  return blob;
}

// Many tensors may name one part of a file, and a function's are read at each call.
void TensorReader::count_bytes(std::size_t bytes) {
  bytes_read_ += bytes;
  if (bytes_read_ > limits::free_weight_bytes + limits::weight_growth * file_bytes_) {
    reject("the model's tensors take over {} times the {} bytes of its files",
           limits::weight_growth, file_bytes_);
  }
}

std::shared_ptr<Blob> TensorReader::read_raw(std::string_view raw) {
  if (file_ != nullptr && raw.size() >= FileImage::least_left_out)
    return queue_read(*file_, raw.data() - model_.data(), raw.size());
  auto blob = std::make_shared<Blob>(raw.size());
  copy_yielding(blob->data(), reinterpret_cast<const std::byte*>(raw.data()), raw.size());
  return blob;
}

std::shared_ptr<Blob> TensorReader::read_external(const TensorProto& tensor, std::size_t bytes) {
  if (file_ == nullptr)
    reject("it is in the file \"{}\", so the model must be loaded by its path", tensor.location);
  if (!external_ || location_ != tensor.location) {
    finish_reads();
    if (external_) external_->check_unchanged();
    external_.emplace(find_external_data(file_->path(), tensor.location));
    location_ = tensor.location;
    locations_.insert(location_);
    if (externals_.insert(external_->path()).second) file_bytes_ += external_->size();
  }

  const std::size_t offset = parse_size(tensor.offset, 0);
  check_size(tensor, bytes, parse_size(tensor.length, bytes), "bytes");
  if (offset > external_->size() || bytes > external_->size() - offset) {
    reject("{} is truncated: it has {} bytes, but {} are expected at offset {}", tensor.location,
           external_->size(), bytes, offset);
  }
  count_bytes(bytes);
  return queue_read(*external_, offset, bytes);
}

}  // namespace headrace::onnx
