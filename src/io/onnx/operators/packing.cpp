#include <bit>

#include "base/division.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

/// Groups of digits, each stored as one number of `width` bits, lowest first.
struct Packing {
  Index axis = -1, radix = 2, width = 1;
  Indices powers = {};

  // The last axis, padded and cut into pieces of that length.
  static Value cut(const Value& x, Index length) {
    Indices sizes = sizes_of(x);
    const Index given = std::exchange(sizes.back(), divide_up(sizes.back(), length));
    return reshape(pad_axis(x, -1, 0, sizes.back() * length - given), joined({sizes, {length}}));
  }
  // The reverse: makes one axis of the last two.
  static Value join(const Value& x) { return merge_with_next(x, rank_of(x) - 2); }

  // Numbers of `from` bits as numbers of `to` bits.
  static Value rewrap(const Value& x, Index from, Index to) {
    const Value bits =
        bitwise_and(shift_right(unsqueeze(x, {-1}), integers(x, count_from(0, from))), 1);
    return sum(shift_left(cut(join(bits), to), integers(x, count_from(0, to))), {-1});
  }
  HEADRACE_ATTRIBUTES(Packing, axis, radix, width, powers);
};

Packing read_packing(NodeImport& node) {
  const bool by_bits = node.find("bits") != nullptr;
  Packing rule{node.integer("axis", -1),
               by_bits ? Index{1} << std::min<Index>(node.count("bits"), 9) : node.count("radix")};
  Index power = 1;
  for (Index left = by_bits ? 1 : node.count("group_size"); left > 0; --left, power *= rule.radix) {
    if (rule.radix < 2 || rule.radix > 256 || power > INT64_MAX / rule.radix)
      reject("a code must have 2 to 256 values, and a group at most 63 bits");
    rule.powers.push_back(power);
  }
  rule.width = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(power - 1)));
  return rule;
}

/// (digits)
struct Pack {
  Packing rule;
  DType dtype = DType::u8;

  ir::Type infer(const ir::Operands& in) const {
    return ir::without_sizes({dtype, in[0].sizes, in[0].ranked});
  }
  Value decompose(const Values& in) const {
    const Value digits = Packing::cut(
        move_axis(as(in[0], DType::i64), axis_of(in[0], rule.axis), -1), std::ssize(rule.powers));
    const Value groups = sum(digits * integers(digits, rule.powers), {-1});
    const Value words = Packing::rewrap(groups, rule.width, 8 * static_cast<Index>(size_of(dtype)));
    return as(move_axis(words, -1, rule.axis), dtype);
  }
  HEADRACE_ATTRIBUTES(Pack, rule, dtype);
};

/// (words, the number of digits)
struct Unpack {
  Packing rule;

  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) {
    return ir::without_sizes({DType::u8, in[0].sizes, in[0].ranked});
  }
  Value decompose(const Values& in) const {
    const Value words = move_axis(as(in[0], DType::i64), axis_of(in[0], rule.axis), -1);
    const Value groups =
        Packing::rewrap(words, 8 * static_cast<Index>(size_of(in[0].dtype())), rule.width);
    const Value digits =
        Packing::join(mod(unsqueeze(groups, {-1}) / integers(groups, rule.powers), rule.radix));
    const Index count = integer_of(in[1]);
    if (count < 0 || count > sizes_of(digits).back())
      reject("{} words do not hold {} codes", sizes_of(words).back(), count);
    return as(move_axis(slice(digits, -1, 0, count), -1, rule.axis), DType::u8);
  }
  HEADRACE_ATTRIBUTES(Unpack, rule);
};

}  // namespace

void add_packing_operators(OperatorTable& table) {
  table["Pack"] = Operator([](NodeImport& node) {
    return composite(Pack{read_packing(node), node.element_type("output_type", DType::u8)},
                     {node[0]});
  });
  table["Unpack"] = Operator(
      [](NodeImport& node) { return composite(Unpack{read_packing(node)}, {node[0], node[1]}); });
}

}  // namespace headrace::onnx
