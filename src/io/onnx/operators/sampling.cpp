// Reading an image at points that the run computes.

#include "graph/api/windows.hpp"
#include "graph/composites/resize.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

struct Sampler {
  HEADRACE_NAMED_ENUM(Border, zeros, border, reflection);

  /// One of the pixels that a point reads. A null weight is 1, and a null `inside` is true.
  struct Tap {
    Value place, weight = {}, inside = {};
  };

  Interpolation mode = Interpolation::linear;
  Border border = Border::zeros;
  bool corners_aligned = false;

  Value brought_inside(const Value& point, Index size) const {
    const auto last = static_cast<double>(size - 1);
    const double margin = corners_aligned ? 0 : 0.5, length = last + 2 * margin;
    if (border != Border::reflection || length == 0) return clip(point, 0, last);
    return clip(length - abs(mod(point + margin, 2 * length) - length) - margin, 0, last);
  }

  std::vector<Tap> taps(Value point, Index size) const {
    // A cubic's taps are each brought inside instead.
    if (border != Border::zeros && mode != Interpolation::cubic)
      point = brought_inside(point, size);
    const Value low = floor(point), part = point - low;
    std::vector<Tap> all{{round(point)}};
    if (mode == Interpolation::linear) all = {{low, 1 - part}, {low + 1, part}};
    if (mode == Interpolation::cubic) {
      constexpr double a = -0.75;
      all = {{low - 1, far_cubic(part + 1, a)},
             {low, near_cubic(part, a)},
             {low + 1, near_cubic(1 - part, a)},
             {low + 2, far_cubic(2 - part, a)}};
    }
    for (Tap& tap : all) {
      const Value kept = brought_inside(tap.place, size);
      if (border == Border::zeros) tap.inside = equal(kept, tap.place);
      tap.place = cast(kept, DType::i64);
    }
    return all;
  }

  /// `image` is [batch, channels, spatial...], and each spatial axis has pixel coordinates of
  /// [batch, points, 1]. It gives [batch, points, channels].
  Value sample(const Value& image, const Values& points) const {
    const Indices sizes = sizes_of(image);
    if (ir::product(part_of(sizes, 2)) == 0)
      reject("the image {} is empty", ir::describe_sizes(sizes));
    std::vector<Tap> all = taps(points[0], sizes[2]);
    for (std::size_t axis = 1; axis < points.size(); ++axis) {
      const std::vector<Tap> more = taps(points[axis], sizes[2 + axis]);
      for (const Tap& a : std::exchange(all, {})) {
        for (const Tap& b : more) {
          all.push_back({a.place * sizes[2 + axis] + b.place,
                         a.weight ? a.weight * b.weight : Value(),
                         a.inside ? logical_and(a.inside, b.inside) : Value()});
        }
      }
    }
    const Value pixels =
        reshape(move_axis(image, 1, -1), {sizes[0], ir::product(part_of(sizes, 2)), sizes[1]});
    Value total;
    for (const Tap& tap : all) {
      Value term = gather_nd(pixels, tap.place, 1);
      if (tap.weight) term = term * as(tap.weight, term.dtype());
      if (tap.inside) term = where(tap.inside, term, 0);
      total = total ? total + term : term;
    }
    return total;
  }
  HEADRACE_ATTRIBUTES(Sampler, mode, border, corners_aligned);
};

/// (images, grid)
struct GridSample {
  Sampler sampler;

  Value decompose(const Values& in) const {
    const Indices image = sizes_of(in[0]), grid = sizes_of(in[1]);
    const Index count = std::ssize(image) - 2;
    if (count < 1 || count > 4 || grid.size() != image.size() || grid.back() != count) {
      reject("the grid {} does not fit the image {}", ir::describe_sizes(grid),
             ir::describe_sizes(image));
    }
    const Indices outputs = part_of(grid, 1, count + 1);
    const Value flat = reshape(widened(in[1]), {grid[0], ir::product(outputs), count});
    Values points;
    for (Index axis = 0; axis < count; ++axis) {
      const Value unit = slice(flat, 2, count - 1 - axis, count - axis) + 1;
      const Index size = image[2 + axis];
      points.push_back(sampler.corners_aligned ? unit / 2 * (size - 1) : (unit * size - 1) / 2);
    }
    const DType dtype = in[0].dtype();
    const Value pixels = sampler.mode == Interpolation::nearest
                             ? in[0]
                             : as(in[0], is_floating(dtype) ? wide_type(in[0]) : DType::f64);
    return as(move_axis(reshape(sampler.sample(pixels, points),
                                joined({{image[0]}, outputs, {image[1]}})),
                        -1, 1),
              dtype);
  }
  HEADRACE_ATTRIBUTES(GridSample, sampler);
};

Value import_grid_sample(NodeImport& node) {
  constexpr Interpolation modes[] = {Interpolation::linear, Interpolation::nearest,
                                     Interpolation::cubic};
  const int mode =
      node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"});
  const Sampler sampler{
      modes[mode % 3],
      node.choice<Sampler::Border>("padding_mode", {"zeros", "border", "reflection"}),
      node.flag("align_corners")};
  return composite(GridSample{sampler}, {node[0], node[1]});
}

/// (matrices, sizes of the images)
struct AffineGrid {
  bool aligned = false;

  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) {
    const Index rank = in[1].element_count();
    return ir::is_known(rank) && rank < 8 ? ir::Type::of_rank(in[0].dtype, rank)
                                          : ir::Type::unranked(in[0].dtype);
  }
  Value decompose(const Values& in) const {
    const Indices size = part_of(integers_of(in[1]), 2);
    const Index count = std::ssize(size);
    const Value theta = widened(in[0]);
    Value grid = reshape(pick(theta, 2, count), joined({{-1}, Indices(count, 1), {count}}));
    for (Index axis = 0; axis < count; ++axis) {
      const Value steps = cast(iota(integers(theta, {size[axis]}, {})), theta.dtype());
      const Value unit = aligned ? steps * 2 / std::max<Index>(size[axis] - 1, 1) - 1
                                 : (steps * 2 + 1) / size[axis] - 1;
      grid =
          grid + along(unit, axis, count + 1) * reshape(pick(theta, 2, count - 1 - axis),
                                                        joined({{-1}, Indices(count, 1), {count}}));
    }
    return as(grid, in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(AffineGrid, aligned);
};

/// (x, filters, offsets, optional bias, optional mask)
struct DeformableConvolution {
  ir::Window window;
  Index groups = 1, offset_groups = 1;

  Value decompose(const Values& in) const {
    const Value x = widened(in[0]);
    const Indices image = sizes_of(x), filters = sizes_of(in[1], std::ssize(image), "W"),
                  block = part_of(filters, 2);
    const Index count = std::ssize(block), taps = ir::product(block);
    if (count < 1 || count > 4)
      reject("expected 1 to 4 spatial axes, got {}", ir::describe_sizes(image));
    const std::vector<ir::Window::Axis> axes = window.resolve(part_of(image, 2), block);
    Indices outputs;
    for (const auto& axis : axes) outputs.push_back(axis.output);
    const Index images = ir::product(Indices{image[0], offset_groups}),
                pixels = ir::product(outputs);
    const Value offsets = reshape(widened(in[2]), {images, taps, count, pixels});
    Values points;
    for (Index axis = 0; axis < count; ++axis) {
      Indices shape(2 * count, 1);
      shape[axis] = block[axis];
      shape[count + axis] = outputs[axis];
      const Value regular = reshape(
          transpose(integers(x, tap_positions(axes[axis]), {outputs[axis], block[axis]})), shape);
      const Value all =
          reshape(expand(cast(regular, x.dtype()), joined({block, outputs})), {taps, pixels});
      points.push_back(reshape(all + pick(offsets, 2, axis), {images, taps * pixels, 1}));
    }
    Value read = Sampler().sample(
        reshape(x, joined({{images, image[1] / offset_groups}, part_of(image, 2)})), points);
    if (in[4]) read = read * reshape(widened(in[4]), {images, taps * pixels, 1});
    const Value columns =
        reshape(transpose(read, {0, 2, 1}), {image[0], groups, filters[1] * taps, pixels});
    Value y = reshape(
        matmul(reshape(widened(in[1]), {groups, filters[0] / groups, filters[1] * taps}), columns),
        joined({{image[0], filters[0]}, outputs}));
    if (in[3]) y = y + along(widened(in[3]), 1, count + 2);
    return as(y, in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(DeformableConvolution, window, groups, offset_groups);
};

Value import_deformable(NodeImport& node) {
  node.ignore("kernel_shape");
  return composite(
      DeformableConvolution{node.window(), node.count("group", 1), node.count("offset_group", 1)},
      node.inputs(3, 5));
}

}  // namespace

void add_sampling_operators(OperatorTable& table) {
  table["GridSample"] = Operator(import_grid_sample);
  table["AffineGrid"] = Operator([](NodeImport& node) {
    return composite(AffineGrid{node.flag("align_corners")}, {node[0], node[1]});
  });
  table["DeformConv"] = Operator(import_deformable);
}

}  // namespace headrace::onnx
