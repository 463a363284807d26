#include "io/onnx/encoded_values.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/yielding.hpp"

namespace headrace::onnx {
namespace {

using compose::Encoding;

// By their numbers in TensorProto.DataType.
constexpr std::int64_t first_encoded_type = 17;
constexpr Encoding::Kind encoded_types[] = {Encoding::Kind::e4m3fn, Encoding::Kind::e4m3fnuz,
                                            Encoding::Kind::e5m2,   Encoding::Kind::e5m2fnuz,
                                            Encoding::Kind::uint4,  Encoding::Kind::int4,
                                            Encoding::Kind::e2m1,   Encoding::Kind::e8m0,
                                            Encoding::Kind::uint2,  Encoding::Kind::int2};

/// (x): x. It only tells later nodes the element type.
struct Encoded {
  Encoding encoding;

  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  static ir::Type infer(const ir::Operands& in) { return in[0]; }
  static Value decompose(const compose::Values& in) { return in[0]; }
  HEADRACE_ATTRIBUTES(Encoded, encoding);
};

// ONNX packs a tensor as one list, so a row may start within a byte.
std::shared_ptr<const Blob> with_aligned_rows(const Blob& packed, ir::Index rows, ir::Index count,
                                              Encoding encoding) {
  const ir::Index bytes = encoding.bytes(count);
  const auto* const from = reinterpret_cast<const std::uint8_t*>(packed.data());
  auto aligned = std::make_shared<Blob>(rows * bytes);
  for (ir::Index row = 0; row < rows; ++row) {
    yield_to_urgent_work();
    const ir::Index first_bit = row * count * encoding.bits();
    for (ir::Index byte = 0; byte < bytes; ++byte) {
      const std::size_t place = first_bit / 8 + byte;
      const int pair = from[place] | (place + 1 < packed.size() ? from[place + 1] << 8 : 0);
      aligned->data()[row * bytes + byte] = static_cast<std::byte>(pair >> (first_bit % 8));
    }
  }
  return aligned;
}

}  // namespace

std::optional<Encoding> find_encoding(std::int64_t data_type) {
  if (data_type < first_encoded_type || data_type >= first_encoded_type + std::ssize(encoded_types))
    return {};
  return Encoding{encoded_types[data_type - first_encoded_type]};
}

std::optional<Encoding> encoding_of(const Value& x) {
  if (!x) return {};
  const detail::GraphState& graph = detail::GraphState::of(x);
  const ir::Node* node = &graph.program[graph.id(x)];
  while (node->is<ir::Guard>()) node = &graph.program[node->operands[0]];
  if (const auto* stored = compose::composite_of<compose::Decode>(*node)) return stored->encoding;
  if (const auto* computed = compose::composite_of<Encoded>(*node)) return computed->encoding;
  return {};
}

bool is_encoded_tensor(const Value& x) {
  const detail::GraphState& graph = detail::GraphState::of(x);
  return compose::composite_of<compose::Decode>(graph.program[graph.id(x)]) != nullptr;
}

std::string type_name(Encoding encoding) {
  return type_name(first_encoded_type +
                   (std::ranges::find(encoded_types, encoding.kind) - encoded_types));
}

Value read_encoded(const TensorProto& tensor, TensorReader& tensors, detail::GraphState& graph) {
  const Encoding encoding = find_encoding(tensor.data_type).value();
  limits::check_rank(tensor.shape.size());
  const ir::Index elements = tensor.shape.element_count();
  TensorProto bytes = tensor;
  bytes.data_type = data_type_of(DType::u8);
  bytes.shape = {encoding.bytes(elements)};
  std::shared_ptr<const Blob> data = tensors.start_read(bytes);

  ir::Type type{DType::u8, tensor.shape};
  ir::Index count = 1;
  if (type.rank() > 0) count = std::exchange(type.sizes.back(), encoding.bytes(type.sizes.back()));
  if (elements > count && count * encoding.bits() % 8 != 0) {
    tensors.finish_reads();
    data = with_aligned_rows(*data, elements / count, count, encoding);
  }
  return compose::composite(compose::Decode{encoding, count},
                            {graph.value(graph.builder("").constant(type, data))});
}

Value as_encoded(const Value& x, Encoding encoding) {
  return compose::composite(Encoded{encoding}, {x});
}

}  // namespace headrace::onnx
