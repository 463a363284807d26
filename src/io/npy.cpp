#include "headrace/npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "io/file.hpp"
#include "io/npy_format.hpp"
#include "io/recognize.hpp"

namespace headrace {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::pair<DType, std::string_view> type_codes[] = {
    {DType::boolean, "b1"}, {DType::i8, "i1"},  {DType::i16, "i2"}, {DType::i32, "i4"},
    {DType::i64, "i8"},     {DType::u8, "u1"},  {DType::u16, "u2"}, {DType::u32, "u4"},
    {DType::u64, "u8"},     {DType::f16, "f2"}, {DType::f32, "f4"}, {DType::f64, "f8"}};

struct Header {
  DType dtype{};
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  std::size_t data_offset = 0;
};

// The text after a key of the header, which is a Python dictionary.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t value = header.find_first_not_of(": ", colon);
  if (value == std::string_view::npos) reject("its header has no '{}'", key);
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos)
    reject("its header has no valid shape");
  Shape shape;
  // Python 2 wrote an L after each size.
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto [next, error] = std::from_chars(&text[at], &text[end], shape.emplace_back());
    if (error != std::errc()) reject("its shape {} is not valid", text.substr(0, end + 1));
    limits::check_rank(shape.size());
    at = next - text.data();
  }
  return shape;
}

void parse_type(std::string_view text, Header& header) {
  if (text.starts_with('[')) reject("it holds records, not numbers");
  std::string_view code = text.substr(1, text.find(text.front(), 1) - 1);
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto* found =
      std::ranges::find(type_codes, code, &std::pair<DType, std::string_view>::second);
  if (found == std::end(type_codes)) {
    fail(ErrorCode::unsupported, "it holds {}, not booleans, integers or floats",
         code.starts_with('O') ? "pickled objects" : fmt::format("NumPy's type '{}'", code));
  }
  header.dtype = found->first;
}

Header parse_header(std::string_view file) {
  if (!file.starts_with(io::npy_signature)) io::refuse_format("an .npy file", file);
  if (file.size() < 12) reject("it is truncated inside its header");
  const int version = static_cast<unsigned char>(file[6]);
  if (version < 1 || version > 3)
    fail(ErrorCode::unsupported, "its format version is {}, not 1 to 3", version);
  const std::size_t width = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &file[8], width);
  Header header{.data_offset = 8 + width + length};
  if (header.data_offset > file.size()) reject("it is truncated inside its header");

  const std::string_view text = file.substr(8 + width, length);
  parse_type(after_key(text, "descr"), header);
  header.fortran_order = after_key(text, "fortran_order").starts_with("True");
  header.shape = parse_shape(after_key(text, "shape"));
  return header;
}

Tensor from_fortran_order(const Tensor& source) {
  const Shape& shape = source.shape();
  const std::size_t width = size_of(source.dtype());
  Tensor result = Tensor::zeros(source.dtype(), shape);
  std::vector<std::size_t> strides(shape.size(), width);
  for (std::size_t axis = 1; axis < shape.size(); ++axis)
    strides[axis] = strides[axis - 1] * shape[axis - 1];

  const std::span<const std::byte> from = source.bytes();
  const std::span<std::byte> to = result.bytes();
  std::vector<std::int64_t> point(shape.size());
  for (std::size_t written = 0, offset = 0; written < to.size(); written += width) {
    std::memcpy(&to[written], &from[offset], width);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++point[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      point[axis] = 0;
    }
  }
  return result;
}

Tensor widen(const Tensor& tensor) {
  const std::span<const BFloat16> narrow = tensor.span<BFloat16>();
  std::vector<float> wide(narrow.size());
  std::ranges::transform(narrow, wide.begin(),
                         [](BFloat16 value) { return static_cast<float>(value); });
  return Tensor::from(std::move(wide), tensor.shape());
}

Tensor read(std::string_view file, const std::string& name) try {
  return io::decode_npy(file);
} catch (const Error& error) {
  fail(error.code(), "cannot read {}: {}", name, error.what());
}

}  // namespace

Tensor io::decode_npy(std::string_view file) {
  const Header header = parse_header(file);
  const std::size_t width = size_of(header.dtype);
  const std::size_t expected = header.shape.element_count() * width;
  const std::span data = std::as_bytes(std::span(file.substr(header.data_offset)));
  if (data.size() < expected) {
    reject("it is truncated: {} {} takes {} bytes, but there are {}", to_string(header.dtype),
           to_string(header.shape), expected, data.size());
  }
  Tensor tensor = Tensor::from_bytes(header.dtype, header.shape, data.first(expected));
  if (header.big_endian) {
    const std::span<std::byte> bytes = tensor.bytes();
    for (std::size_t at = 0; at < expected; at += width)
      std::ranges::reverse(bytes.subspan(at, width));
  }
  if (header.dtype == DType::boolean) io::normalize_booleans(tensor.bytes());
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

Tensor load_npy(const std::filesystem::path& path) {
  io::InputFile file(path);
  return read(file.map(), path.string());
}

Tensor load_npy(std::span<const std::byte> bytes) {
  return read({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, "the array");
}

io::EncodedNpy io::encode_npy(const Tensor& tensor) {
  Tensor host = tensor.to_host();
  limits::check_rank(host.shape().size());
  if (host.dtype() == DType::bf16) host = widen(host);
  const auto* code =
      std::ranges::find(type_codes, host.dtype(), &std::pair<DType, std::string_view>::first);
  std::string sizes;
  for (const std::int64_t size : host.shape()) sizes += fmt::format("{},", size);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 size_of(host.dtype()) == 1 ? '|' : '<', code->second, sizes);
  // The data starts at a multiple of 64.
  constexpr std::size_t prefix = 10;
  text.append(63 - (prefix + text.size()) % 64, ' ').push_back('\n');
  const std::string header = std::string(io::npy_signature) + '\1' + '\0' +
                             static_cast<char>(text.size() & 0xFF) +
                             static_cast<char>(text.size() >> 8) + text;
  return {header, host};
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const auto [header, elements] = io::encode_npy(tensor);
  write_atomically(path, {std::as_bytes(std::span(header)), elements.bytes()});
}

}  // namespace headrace
