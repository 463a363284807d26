// Operators that move elements by a pattern of their own.

#include <algorithm>

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

// Spreads amounts that are given for some axes over all: a product with the matrix that has a one
// where an entry names an axis.
Value amounts_for_all_axes(const Value& amounts, const Value& axes, const Value& x) {
  const Value all = axes_from(x, 0);
  const Value matrix = cast(equal(gather(all, reshape(axes, {-1, 1})), all), DType::i64);
  return reshape(matmul(reshape(amounts, {2, -1}), matrix), {-1});
}

/// (x, amounts): pads x with its own elements.
struct PadFromInside {
  HEADRACE_NAMED_ENUM(Mode, reflect, edge, wrap);

  struct Margins {
    Index axis = 0, before = 0, after = 0;
  };

  Mode mode{};

  Index source_of(Index place, Index size) const {
    if (mode == Mode::edge || size == 1) return std::clamp<Index>(place, 0, size - 1);
    const Index period = mode == Mode::wrap ? size : 2 * (size - 1);
    const Index phase = (place % period + period) % period;
    return phase < size ? phase : period - phase;
  }

  // What lies on `axis` at the `count` places from `first` on, which are all outside of x. It is a
  // view, unless it goes through x more than once.
  Value border(const Value& x, Index axis, Index first, Index count) const {
    Indices sizes = sizes_of(x);
    const Index size = sizes[axis], start = source_of(first, size);
    sizes[axis] = count;
    if (mode == Mode::edge || size == 1) return expand(slice(x, axis, start, start + 1), sizes);
    if (count < size && mode == Mode::wrap) return slice(x, axis, start, start + count);
    if (count < size) return reversed(slice(x, axis, start + 1 - count, start + 1), axis);
    Indices places = count_from(first, first + count);
    for (Index& place : places) place = source_of(place, size);
    return gather(x, integers(x, places), axis);
  }

  // Every part is cut from x itself, so that the concatenations write each element once.
  Value surround(const Value& x, std::span<const Margins> margins) const {
    if (margins.empty()) return x;
    const auto [axis, before, after] = margins.front();
    Values parts{x};
    if (before > 0) parts.insert(parts.begin(), border(x, axis, -before, before));
    if (after > 0) parts.push_back(border(x, axis, sizes_of(x)[axis], after));
    for (Value& part : parts) part = surround(part, margins.subspan(1));
    return concat(parts, axis);
  }

  static constexpr std::size_t shape_operands = 1;
  Value decompose(const Values& in) const {
    Value x = in[0];
    const Indices list = integers_of(in[1]);
    const Indices padded = sizes_of(node(ir::Pad{}, {x, scalar(x, x.dtype(), 0), in[1]}));
    const Index rank = rank_of(x);
    std::vector<Margins> margins;
    for (Index axis = 0; axis < rank; ++axis) {
      const Index before = list[axis], after = list[rank + axis];
      x = pad_axis(x, axis, std::min<Index>(before, 0), std::min<Index>(after, 0));
      const Index size = sizes_of(x)[axis];
      if (size == padded[axis]) continue;
      if (size == 0) reject("axis {} is empty, so there is nothing to pad it with", axis);
      margins.push_back({axis, before, after});
    }
    constexpr std::size_t most_at_once = 3;  // Each axis triples the parts.
    for (std::size_t first = 0; first < margins.size(); first += most_at_once) {
      x = surround(
          x, std::span(margins).subspan(first, std::min(most_at_once, margins.size() - first)));
    }
    return x;
  }
  HEADRACE_ATTRIBUTES(PadFromInside, mode);
};

Value import_pad(NodeImport& node) {
  const Value x = node[0];
  const std::string_view attribute = node.opset() == 1 ? "paddings" : "pads";
  Value amounts = node.opset() >= 11 ? node[1] : integers(x, node.required(attribute).ints);
  if (node.maybe(3)) amounts = amounts_for_all_axes(amounts, node[3], x);
  const Value fill =
      node.maybe(2) ? node[2] : as(scalar(x, DType::f32, node.real("value", 0)), x.dtype());
  const int mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == 0) return compose::node(ir::Pad{}, {x, fill, amounts});
  return composite(PadFromInside{static_cast<PadFromInside::Mode>(mode - 1)}, {x, amounts});
}

/// (x, sizes)
struct CenterCropPad {
  Indices axes;

  static constexpr std::size_t shape_operands = 1;
  Value decompose(const Values& in) const {
    const Indices wanted = integers_of(in[1]),
                  chosen = axes.empty() ? count_from(0, rank_of(in[0])) : axes;
    if (wanted.size() != chosen.size())
      reject("the shape has {} entries for {} axes", wanted.size(), chosen.size());
    Shape(wanted).element_count();  // Refuses a negative size.
    Value x = in[0];
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      const Index added = wanted[index] - sizes_of(x)[axis_of(x, chosen[index])];
      x = pad_axis(x, chosen[index], added / 2, added - added / 2);
    }
    return x;
  }
  HEADRACE_ATTRIBUTES(CenterCropPad, axes);
};

/// (images): moves channels into square blocks of pixels, or back.
struct RearrangeBlocks {
  bool to_space = false;
  Index block = 1;
  bool depth_first = false;

  Value decompose(const Values& in) const {
    const Indices sizes = sizes_of(in[0], 4, "input");
    const Index batch = sizes[0], channels = sizes[1], height = sizes[2], width = sizes[3];
    if (!to_space) {
      const Value split =
          reshape(in[0], {batch, channels, height / block, block, width / block, block});
      return reshape(
          transpose(split, depth_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
          {batch, channels * block * block, height / block, width / block});
    }
    const Index depth = channels / (block * block);
    const Value split =
        reshape(in[0], depth_first ? Shape{batch, block, block, depth, height, width}
                                   : Shape{batch, depth, block, block, height, width});
    return reshape(transpose(split, depth_first ? Axes{0, 3, 4, 1, 5, 2} : Axes{0, 1, 4, 2, 5, 3}),
                   {batch, depth, height * block, width * block});
  }
  HEADRACE_ATTRIBUTES(RearrangeBlocks, to_space, block, depth_first);
};

Operator rearrange_blocks(bool to_space) {
  return Operator([to_space](NodeImport& node) {
    const bool depth_first = node.choice("mode", {"DCR", "CRD"}) == 0;
    return composite(RearrangeBlocks{to_space, node.count("blocksize"), depth_first}, {node[0]});
  });
}

Value import_reverse_sequence(NodeImport& node) {
  const Index time = node.integer("time_axis", 0);
  const Value step = positions(node[0], time);
  const Value length = along(checked_lengths(node[1], size_along(node[0], time)),
                             node.integer("batch_axis", 1), node[0]);
  return gather_elements(
      node[0], expand(where(less(step, length), length - 1 - step, step), shape_of(node[0])), time);
}

Value import_one_hot(NodeImport& node) {
  const Index axis = node.integer("axis", -1);
  const Value depth = reshape(as(node[1], DType::i64), Shape());
  Value indices = unsqueeze(as(node[0], DType::i64), {axis});
  if (node.opset() >= 11) indices = where(less(indices, 0), indices + depth, indices);
  const Value classes = axis == -1 ? iota(depth) : along(iota(depth), axis, indices);
  return where(equal(indices, classes), pick(node[2], 0, 1), pick(node[2], 0, 0));
}

/// (a value for each diagonal from the bottom left corner on, the matrix's two sizes): the
/// matrix, as a view of that list.
struct SpreadDiagonals {
  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 2); }
  static Value decompose(const Values& in) {
    const Indices sizes = integers_of(in[1]);
    if (ir::product(sizes) == 0) return expand(scalar(in[0], in[0].dtype(), 0), in[1]);
    return reversed(node(ir::Unfold{0, sizes[0], sizes[1]}, {in[0]}), 0);
  }
  HEADRACE_ATTRIBUTES(SpreadDiagonals);
};

// The matrix of the last two axes of `x`, given a function of each element's column less its row.
template <class Function>
Value by_diagonal(const Value& x, const Function& function) {
  const Value rows = size_along(x, -2), columns = size_along(x, -1);
  return written_out(SpreadDiagonals{},
                     {function(range(1 - rows, columns)), stack({rows, columns}, 0)});
}

Value import_trilu(NodeImport& node) {
  const Value edge = node.maybe(1) ? reshape(node[1], Shape()) : node.scalar(DType::i64, 0);
  const bool upper = node.flag("upper", true);
  const Value kept = by_diagonal(node[0], [&](const Value& diagonal) {
    return upper ? less_equal(edge, diagonal) : less_equal(diagonal, edge);
  });
  return where(kept, node[0], scalar_like(node[0], 0));
}

Value import_eye(NodeImport& node) {
  return by_diagonal(with_rank(node[0], 2, "input"), [&](const Value& diagonal) {
    return as(equal(diagonal, node.integer("k", 0)), node.element_type("dtype", node[0].dtype()));
  });
}

}  // namespace

void add_layout_operators(OperatorTable& table) {
  table["Pad"] = Operator(import_pad);
  table["CenterCropPad"] = Operator([](NodeImport& node) {
    return composite(CenterCropPad{node.list("axes")}, {node[0], node[1]});
  });
  table["DepthToSpace"] = rearrange_blocks(true);
  table["SpaceToDepth"] = rearrange_blocks(false);
  table["ReverseSequence"] = Operator(import_reverse_sequence);
  table["OneHot"] = Operator(import_one_hot);
  table["Trilu"] = Operator(import_trilu);
  table["EyeLike"] = Operator(import_eye);
}

}  // namespace headrace::onnx
