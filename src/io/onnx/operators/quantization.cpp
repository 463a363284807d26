// Integers that stand for floats. But for the CPU's products with a matrix of bytes, they are
// computed on by the floating-point kernels.

#include <bit>

#include "graph/api/branches.hpp"
#include "graph/api/windows.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

// A scale or a zero point, shaped to broadcast against `x`.
Value spread(const Value& parameter, const Value& x, Index axis, Index block = 0) {
  if (!parameter) return parameter;
  if (block > 0) return gather(parameter, iota(size_along(x, axis)) / block, axis);
  const ir::Type type = type_of(parameter);
  if (type.element_count() == 1) return reshape(parameter, Shape());
  if (!type.is_static()) {
    return when_sized({parameter, x}, {}, ir::Type::unranked(type.dtype),
                      [axis](const Values& in) { return spread(in[0], in[1], axis); });
  }
  return type.rank() == 1 ? along(parameter, axis, rank_of(x)) : parameter;
}

Value centred(const Value& x, const Value& zero, DType dtype = DType::f32) {
  return zero ? as(x, dtype) - as(zero, dtype) : as(x, dtype);
}

// The cast saturates.
Value quantized(const Value& steps, const Value& zero, DType dtype) {
  const Value whole = round(widened(steps));
  return cast(zero ? whole + as(zero, whole.dtype()) : whole, dtype);
}

Value import_quantize(NodeImport& node) {
  node.find("saturate");  // It only concerns 8-bit floats.
  const Index axis = node.integer("axis", 1), block = node.integer("block_size", 0);
  const DType dtype =
      node.element_type("output_dtype", node.maybe(2) ? node[2].dtype() : DType::u8);
  const DType precision =
      node.element_type("precision", is_floating(node[1].dtype()) ? node[1].dtype() : DType::f64);
  const Value steps = as(node[0], precision) / as(spread(node[1], node[0], axis, block), precision);
  return quantized(steps, spread(node.maybe(2), node[0], axis, block), dtype);
}

Value import_dequantize(NodeImport& node) {
  const Index axis = node.integer("axis", 1), block = node.integer("block_size", 0);
  const Value scale = widened(spread(node[1], node[0], axis, block));
  return as(centred(node[0], spread(node.maybe(2), node[0], axis, block), scale.dtype()) * scale,
            node.element_type("output_dtype", node[1].dtype()));
}

Values import_dynamic_quantize(NodeImport& node) {
  const Value low = minimum(min(node[0]), 0), range = maximum(max(node[0]), 0) - low;
  const Value scale = where(equal(range, 0), 1, range / 255);
  const Value zero = cast(round(-low / scale), DType::u8);
  return {quantized(node[0] / scale, zero, DType::u8), scale, zero};
}

// A list of parameters has one for each row of the left matrix, or each column of the right.
Value for_rows(const Value& parameter, const Value& matrix) {
  return spread(parameter, matrix, -2);
}

// Exact, as i32: a sum of this many products of 9-bit integers fits the 24 bits of an f32.
Value integer_product(const Value& a, const Value& b) {
  constexpr Index most_terms = 256;
  if (const ir::Type type = type_of(b); type.ranked && type.rank() > 0) {
    const Index axis = std::max<Index>(type.rank() - 2, 0), depth = type.sizes[axis];
    if (depth <= most_terms && ir::is_known(depth)) return cast(matmul(a, b), DType::i32);
    Value total;
    for (Index first = 0; first < depth; first += most_terms) {
      // The last parts run to the end, so that sizes which differ are still an error.
      const Index end = first + most_terms < depth ? first + most_terms : INT64_MAX;
      const Value part =
          cast(matmul(slice(a, -1, first, end), slice(b, axis, first, end)), DType::i32);
      total = total ? total + part : part;
    }
    if (total) return total;
  }
  if (type_of(b).is_static()) return matmul(a, b);
  const ir::Type type = type_of(matmul(a, b));
  return when_sized({a, b}, {}, {DType::i32, type.sizes, type.ranked},
                    [](const Values& in) { return integer_product(in[0], in[1]); });
}

bool holds_bytes(const Value& x, const Value& zero) {
  return is_integer(x.dtype()) && size_of(x.dtype()) == 1 && (!zero || zero.dtype() == x.dtype());
}

bool is_byte_matrix(const Value& x, const Value& zero) {
  const ir::Type type = type_of(x);
  if (!holds_bytes(x, zero) || !type.is_static() || type.rank() != 2 || type.element_count() == 0)
    return false;
  return !zero || (type_of(zero).is_static() && rank_of(zero) <= 1);
}

Value centred_product(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  const Value left = centred(a, for_rows(a_zero, a));
  Value written_out = integer_product(left, centred(b, b_zero));
  if (!holds_bytes(a, a_zero) || !is_byte_matrix(b, b_zero)) return written_out;
  const Value zero = b_zero ? reshape(cast(b_zero, DType::i32), {-1}) : scalar(b, DType::i32, 0);
  const Value zeros = compose::node(ir::Expand{}, {zero, integers(b, {sizes_of(b)[1]})});
  const Value tuned = compose::node(ir::ByteMatmul{}, {cast(left, DType::i16), b, zeros});
  return choose({}, tuned, written_out, tuned_for_cpu(b));
}

Value import_quantized_matmul(NodeImport& node) {
  const Value sums = centred_product(node[0], node[2], node[3], node[5]);
  const Value scale = widened(for_rows(node[1], node[0])) * widened(node[4]) / widened(node[6]);
  return quantized(cast(sums, scale.dtype()) * scale, node[7], node[7].dtype());
}

Value convolve_centred(NodeImport& node, const Value& x, const Value& x_zero, const Value& filters,
                       const Value& filter_zero, const Value& bias, DType dtype) {
  node.find("kernel_shape");
  return convolve(centred(x, x_zero, dtype),
                  centred(filters, spread(filter_zero, filters, 0), dtype),
                  bias ? as(bias, dtype) : bias, node.window(), node.integer("group", 1));
}

Value import_quantized_convolution(NodeImport& node) {
  const Value sums =
      convolve_centred(node, node[0], node[2], node[3], node[5], node.maybe(8), DType::f32);
  return quantized(sums * (node[1] * spread(node[4], sums, 1) / node[6]), node[7], node[7].dtype());
}

/// Groups of digits, each stored as one number of `width` bits, lowest first.
struct Packing {
  explicit Packing(NodeImport& node) : axis(node.integer("axis", -1)) {
    const bool by_bits = node.find("bits") != nullptr;
    radix = by_bits ? Index{1} << std::min<Index>(node.count("bits"), 9) : node.count("radix");
    Index power = 1;
    for (Index left = by_bits ? 1 : node.count("group_size"); left > 0; --left, power *= radix) {
      if (radix < 2 || radix > 256 || power > INT64_MAX / radix)
        reject("a code must have 2 to 256 values, and a group at most 63 bits");
      powers.push_back(power);
    }
    width = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(power - 1)));
  }

  // The last axis, padded and cut into pieces of that length.
  static Value cut(const Value& x, Index length) {
    Indices sizes = sizes_of(x);
    const Index given = std::exchange(sizes.back(), (sizes.back() + length - 1) / length);
    return reshape(pad_axis(x, -1, 0, sizes.back() * length - given), joined({sizes, {length}}));
  }
  static Value join(const Value& x) {
    Indices sizes = sizes_of(x);
    sizes.rbegin()[1] *= sizes.back();
    sizes.pop_back();
    return reshape(x, sizes);
  }
  // Numbers of `from` bits as numbers of `to` bits.
  static Value rewrap(const Value& x, Index from, Index to) {
    const Value bits =
        bitwise_and(shift_right(unsqueeze(x, {-1}), integers(x, count_from(0, from))), 1);
    return sum(shift_left(cut(join(bits), to), integers(x, count_from(0, to))), {-1});
  }

  Index axis, radix = 2, width = 1;
  Indices powers;
};

Value import_pack(NodeImport& node) {
  const DType dtype = node.element_type("output_type", DType::u8);
  const ir::Type type = type_of(node[0]);
  return when_sized(
      {node[0]}, {}, ir::without_sizes({dtype, type.sizes, type.ranked}),
      [dtype, rule = Packing(node)](const Values& in) {
        const Value digits =
            Packing::cut(move_axis(as(in[0], DType::i64), axis_of(in[0], rule.axis), -1),
                         std::ssize(rule.powers));
        const Value groups = sum(digits * integers(digits, rule.powers), {-1});
        return as(
            move_axis(Packing::rewrap(groups, rule.width, 8 * static_cast<Index>(size_of(dtype))),
                      -1, rule.axis),
            dtype);
      });
}

Value import_unpack(NodeImport& node) {
  const ir::Type type = type_of(node[0]);
  return when_sized(
      {node[0]}, {node[1]}, ir::without_sizes({DType::u8, type.sizes, type.ranked}),
      [rule = Packing(node)](const Values& in) {
        const Value words = move_axis(as(in[0], DType::i64), axis_of(in[0], rule.axis), -1);
        const Value groups =
            Packing::rewrap(words, 8 * static_cast<Index>(size_of(in[0].dtype())), rule.width);
        const Value digits =
            Packing::join(mod(unsqueeze(groups, {-1}) / integers(groups, rule.powers), rule.radix));
        const Index count = integer_of(in[1]);
        if (count < 0 || count > sizes_of(digits).back())
          reject("{} words do not hold {} codes", sizes_of(words).back(), count);
        return as(move_axis(slice(digits, -1, 0, count), -1, rule.axis), DType::u8);
      });
}

}  // namespace

void add_quantization_operators(OperatorTable& table) {
  table["QuantizeLinear"] = on_values(import_quantize);
  table["DequantizeLinear"] = on_values(import_dequantize);
  table["DynamicQuantizeLinear"] = on_values(import_dynamic_quantize);
  table["MatMulInteger"] = on_values([](NodeImport& node) {
    return centred_product(node[0], node.maybe(2), node[1], node.maybe(3));
  });
  table["QLinearMatMul"] = on_values(import_quantized_matmul);
  table["ConvInteger"] = on_values([](NodeImport& node) {
    return cast(round(convolve_centred(node, node[0], node.maybe(2), node[1], node.maybe(3), {},
                                       DType::f64)),
                DType::i32);
  });
  table["QLinearConv"] = on_values(import_quantized_convolution);
  table["Pack"] = on_values(import_pack);
  table["Unpack"] = on_values(import_unpack);
}

}  // namespace headrace::onnx
