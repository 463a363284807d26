// Reading an image at points that the run computes.

#include "graph/composites/sampling.hpp"
#include "graph/api/windows.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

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
    const DType dtype = in[0].dtype();
    Values operands{sampler.mode == Interpolation::nearest
                        ? in[0]
                        : as(in[0], is_floating(dtype) ? wide_type(in[0]) : DType::f64)};
    for (Index axis = 0; axis < count; ++axis) {
      const Value unit = pick(flat, 2, count - 1 - axis) + 1;
      const Index size = image[2 + axis];
      operands.push_back(sampler.corners_aligned ? unit / 2 * (size - 1) : (unit * size - 1) / 2);
    }
    return as(reshape(composite(sampler, operands), joined({part_of(image, 0, 2), outputs})),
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
    if (count == 0) reject("size must have at least 3 entries");
    const Index batch = sizes_of(theta, 3, "theta")[0], width = size.back();
    const auto column = [&](Index index) {
      return reshape(pick(theta, 2, index), {batch, 1, count});
    };
    const auto units = [&](Index length) {
      const Value steps = cast(iota(integers(theta, {length}, {})), theta.dtype());
      return aligned ? steps * 2 / std::max<Index>(length - 1, 1) - 1
                     : (steps * 2 + 1) / length - 1;
    };
    // The last axis is joined with the coordinates, which alone would make very short rows.
    const auto as_line = [&](const Value& x) {
      return reshape(
          expand(x, {batch, width, count}),
          joined({{batch}, Indices(count - 1, 1), {ir::product(Indices{width, count})}}));
    };
    Value grid = as_line(column(count) + along(units(width), 1, 3) * column(0));
    for (Index axis = count - 2; axis >= 0; --axis)
      grid = grid + along(units(size[axis]), axis, count) * as_line(column(count - 1 - axis));
    return as(reshape(grid, joined({{batch}, size, {count}})), in[0].dtype());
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
    Values operands{reshape(x, joined({{images, image[1] / offset_groups}, part_of(image, 2)}))};
    for (Index axis = 0; axis < count; ++axis) {
      Indices shape(2 * count, 1);
      shape[axis] = block[axis];
      shape[count + axis] = outputs[axis];
      const Value regular = reshape(
          transpose(integers(x, tap_positions(axes[axis]), {outputs[axis], block[axis]})), shape);
      const Value all =
          reshape(expand(cast(regular, x.dtype()), joined({block, outputs})), {taps, pixels});
      operands.push_back(reshape(all + pick(offsets, 2, axis), {images, taps * pixels}));
    }
    Value read = composite(Sampler(), operands);
    if (in[4]) read = read * reshape(widened(in[4]), {images, 1, taps * pixels});
    const Value columns = reshape(read, {image[0], groups, filters[1] * taps, pixels});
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
