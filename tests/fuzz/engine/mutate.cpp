#include "fuzz/engine/mutate.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "headrace/onnx.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace headrace::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  std::uint32_t number = 0;
  Wire wire = Wire::varint;
  std::uint64_t bits = 0;
  std::string bytes = {};
};

// None for bytes that are no message.
std::vector<Field> split(const std::string& message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.wire == Wire::varint) field.bits = reader.get_uint64();
    if (field.wire == Wire::fixed32) field.bits = reader.get_fixed32();
    if (field.wire == Wire::fixed64) field.bits = reader.get_fixed64();
    if (field.wire == Wire::length_delimited) field.bytes = reader.get_string();
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string join(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const auto& [number, wire, bits, bytes] : fields) {
    if (wire == Wire::varint) writer.add_uint64(number, bits);
    if (wire == Wire::fixed32) writer.add_fixed32(number, bits);
    if (wire == Wire::fixed64) writer.add_fixed64(number, bits);
    if (wire == Wire::length_delimited) writer.add_bytes(number, bytes);
  }
  return message;
}

// Small, or beside a power of two, with either sign.
std::uint64_t edge_number(std::minstd_rand& random) {
  const std::uint64_t size =
      random() % 3 != 0 ? random() % 18 : (std::uint64_t{1} << random() % 64) - random() % 2;
  return random() % 5 != 0 ? size : -size;
}

void mutate_text(Field& field, std::minstd_rand& random) {
  constexpr std::uint32_t operator_field = 4, raw_field = 9;
  static const std::vector<std::string> operators = onnx_operators();
  if (field.number == operator_field && std::ranges::binary_search(operators, field.bytes)) {
    field.bytes = operators[random() % operators.size()];
  } else if (field.number == raw_field && field.bytes.size() >= 8) {
    const std::uint64_t number = edge_number(random);
    std::memcpy(&field.bytes[random() % (field.bytes.size() / 8) * 8], &number, 8);
  } else {
    field.bytes = mutate_message(field.bytes, random);
  }
}

// Most of what matters lies in nested messages, so the longer fields are chosen more often.
std::ptrdiff_t choose_field(const std::vector<Field>& fields, std::minstd_rand& random) {
  std::vector<double> weights(fields.size());
  std::ranges::transform(fields, weights.begin(), [](const Field& field) {
    return std::sqrt(static_cast<double>(field.bytes.size() + 1));
  });
  return std::discrete_distribution<std::ptrdiff_t>(weights.begin(), weights.end())(random);
}

}  // namespace

std::string mutate_bytes(std::string bytes) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, size + 16));
  return bytes;
}

std::string mutate_message(const std::string& message, std::minstd_rand& random) {
  std::vector<Field> fields = split(message);
  if (fields.empty()) return mutate_bytes(message);
  const auto field = fields.begin() + choose_field(fields, random);
  if (const auto way = random() % 24; way == 0) {
    fields.erase(field);
  } else if (way == 1) {
    fields.insert(field, Field(*field));
  } else if (field->wire == Wire::length_delimited) {
    mutate_text(*field, random);
  } else {
    field->bits = field->wire == Wire::varint ? edge_number(random) : random() * 2;
  }
  return join(fields);
}

void repair_checksum(std::string& archive) {
  const auto number = [&](std::size_t offset, std::size_t width) {
    std::size_t value = 0;
    std::memcpy(&value, &archive[offset], width);
    return value;
  };
  constexpr std::size_t header_bytes = 30, entry_bytes = 46;
  const std::size_t entry = archive.find("PK\1\2", header_bytes);
  if (entry == std::string::npos || entry + entry_bytes > archive.size()) return;
  const std::size_t start = header_bytes + number(26, 2) + number(28, 2);
  const std::size_t size = number(entry + 24, 4);
  if (number(entry + 10, 2) != 0 || start + size > archive.size()) return;
  const std::uint32_t sum = crc32_z(0, reinterpret_cast<const Bytef*>(&archive[start]), size);
  std::memcpy(&archive[entry + 16], &sum, sizeof sum);
}

}  // namespace headrace::fuzz
