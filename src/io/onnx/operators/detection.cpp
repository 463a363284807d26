// Operators on boxes. Their work depends on the boxes' values, so they run on the CPU.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/limits.hpp"
#include "headrace/custom_operator.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

struct Box {
  std::array<float, 2> low, high;

  Box(const float* numbers, bool centred) {
    for (const int axis : {0, 1}) {
      const float a = numbers[axis], b = numbers[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  float overlap_over_union(const Box& other) const {
    float common = 1;
    for (const int axis : {0, 1})
      common *= std::max(
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    return common > 0 ? common / (area() + other.area() - common) : 0;
  }
};

// One class of one image. It gives the boxes that it keeps, best first, and then -1.
void suppress(const CustomTile& tile, bool centred) {
  const Index classes = tile.input_shape(1)[1], count = tile.input_shape(1)[2],
              line = static_cast<Index>(tile.index);
  const float* const boxes = &tile.input<float>(0)[line / classes * count * 4];
  const std::span scores = tile.input<float>(1).subspan(line * count, count);
  const Index most = tile.input<Index>(2)[0];
  const float most_overlap = tile.input<float>(3)[0], least_score = tile.input<float>(4)[0];
  Indices order = count_from(0, count);
  std::erase_if(order,
                [&](Index box) { return std::isnan(scores[box]) || scores[box] <= least_score; });
  std::ranges::stable_sort(order, std::greater(), [&](Index box) { return scores[box]; });

  const std::span output = tile.output<Index>().subspan(line * count, count);
  std::ranges::fill(output, -1);
  std::vector<Box> kept;
  for (auto next = order.begin(); next != order.end() && std::ssize(kept) < most; ++next) {
    const Box box(boxes + 4 * *next, centred);
    if (std::ranges::any_of(
            kept, [&](const Box& each) { return each.overlap_over_union(box) > most_overlap; }))
      continue;
    output[kept.size()] = *next;
    kept.push_back(box);
  }
}

Value import_suppression(NodeImport& node) {
  const auto setting = [&](std::size_t index, DType dtype, double fallback) {
    return node.maybe(index) ? as(reshape(node[index], Shape()), dtype)
                             : scalar(node[0], dtype, fallback);
  };
  const CustomOperator op{.name = "non-maximum suppression",
                          .dtype = DType::i64,
                          .shape =
                              [](const std::vector<Shape>& in) {
                                if (in[1].size() == 3 && in[0] == Shape{in[1][0], in[1][2], 4})
                                  return in[1];
                                reject("the boxes {} do not fit the scores {}", to_string(in[0]),
                                       to_string(in[1]));
                              },
                          .compute = [centred = node.flag("center_point_box")](
                                         const CustomTile& tile) { suppress(tile, centred); },
                          .tiles =
                              [](const std::vector<Shape>& in) {
                                return static_cast<std::size_t>(in[1][0] * in[1][1]);
                              },
                          .rank = 3};
  const Value kept =
      custom(op, {as(node[0], DType::f32), as(node[1], DType::f32), setting(2, DType::i64, 0),
                  setting(3, DType::f32, 0), setting(4, DType::f32, NAN)});
  const Value places = transpose(non_zero(greater_equal(kept, 0)));
  return concat({slice(places, 1, 0, 2), unsqueeze(gather_nd(kept, places), {1})}, 1);
}

struct Alignment {
  /// The two neighbours of a point on one axis, and their weights, which are 0 outside the image.
  struct Sample {
    std::array<Index, 2> place{};
    std::array<double, 2> weight{};
  };

  std::array<Index, 2> bins;
  Index ratio = 0;
  double scale = 1;
  bool half_pixel = true, takes_max = false;

  // Those of each bin in turn.
  std::vector<Sample> samples(double first, double last, Index bin_count, Index size) const {
    const double start = first * scale - (half_pixel ? 0.5 : 0);
    const double length =
        half_pixel ? (last - first) * scale : std::max((last - first) * scale, 1.0);
    const double each = ratio > 0
                            ? static_cast<double>(ratio)
                            : std::max(std::ceil(length / static_cast<double>(bin_count)), 0.0);
    if (!(each * static_cast<double>(bin_count) <= 1 << 20))
      reject("a region from {} to {} takes too many samples", first, last);
    std::vector<Sample> all(static_cast<Index>(each) * bin_count);
    for (std::size_t index = 0; index < all.size(); ++index) {
      const double point =
          start + (static_cast<double>(index) + 0.5) * length / static_cast<double>(all.size());
      if (size == 0 || std::isnan(point) || point < -1 || point > static_cast<double>(size))
        continue;
      const double inside = std::clamp(point, 0.0, static_cast<double>(size - 1));
      const auto low = static_cast<Index>(inside);
      all[index] = {{low, std::min(low + 1, size - 1)},
                    {1 - (inside - std::floor(inside)), inside - std::floor(inside)}};
    }
    return all;
  }

  template <class T>
  T pool_bin(const T* plane, Index width, std::span<const Sample> rows,
             std::span<const Sample> columns) const {
    double total = 0, highest = -HUGE_VAL;
    for (const Sample& y : rows) {
      for (const Sample& x : columns) {
        for (const int corner : {0, 1, 2, 3}) {
          const double weight = y.weight[corner / 2] * x.weight[corner % 2];
          const double term =
              weight != 0 ? weight * plane[y.place[corner / 2] * width + x.place[corner % 2]] : 0;
          total += term;
          highest = std::max(highest, term);
        }
      }
    }
    const auto count = static_cast<double>(rows.size() * columns.size());
    return static_cast<T>(count == 0 ? 0 : takes_max ? highest : total / count);
  }

  // One region.
  template <class T>
  void compute(const CustomTile& tile) const {
    const Shape& image = tile.input_shape(0);
    const T* const region = &tile.input<T>(1)[4 * tile.index];
    const Index batch = tile.input<Index>(2)[tile.index];
    if (batch < 0 || batch >= image[0])
      reject("the batch index {} is out of range for {} images", batch, image[0]);
    const std::vector<Sample> rows = samples(region[1], region[3], bins[0], image[2]),
                              columns = samples(region[0], region[2], bins[1], image[3]);
    limits::table_size(std::ssize(rows), std::ssize(columns));
    const auto of_bin = [&](const std::vector<Sample>& all, int axis, Index bin) {
      return std::span(all).subspan(bin * all.size() / bins[axis], all.size() / bins[axis]);
    };
    T* output = &tile.output<T>()[tile.index * image[1] * bins[0] * bins[1]];
    for (Index channel = 0; channel < image[1]; ++channel) {
      const T* const plane =
          tile.input<T>(0).data() + (batch * image[1] + channel) * image[2] * image[3];
      for (Index bin = 0; bin < bins[0] * bins[1]; ++bin) {
        *output++ = pool_bin(plane, image[3], of_bin(rows, 0, bin / bins[1]),
                             of_bin(columns, 1, bin % bins[1]));
      }
    }
  }
};

Value import_roi_align(NodeImport& node) {
  const auto bins = [&](std::string_view name) {
    return node.find(name) != nullptr ? node.count(name) : 1;
  };
  const Alignment rule{{bins("output_height"), bins("output_width")},
                       node.integer("sampling_ratio", 0),
                       node.real("spatial_scale", 1),
                       node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                                         {"half_pixel", "output_half_pixel"}) == 0,
                       node.choice("mode", {"avg", "max"}) == 1};
  const DType wide = wide_type(node[0]);
  const CustomOperator op{
      .name = "region alignment",
      .dtype = wide,
      .shape =
          [rule](const std::vector<Shape>& in) {
            if (in[0].size() == 4 && in[2].size() == 1 && in[1] == Shape{in[2][0], 4})
              return Shape{in[2][0], in[0][1], rule.bins[0], rule.bins[1]};
            reject("the image {}, regions {} and indices {} do not fit", to_string(in[0]),
                   to_string(in[1]), to_string(in[2]));
          },
      .compute =
          [=](const CustomTile& tile) {
            wide == DType::f32 ? rule.compute<float>(tile) : rule.compute<double>(tile);
          },
      .tiles = [](const std::vector<Shape>& in) { return static_cast<std::size_t>(in[2][0]); },
      .rank = 4};
  return as(custom(op, {as(node[0], wide), as(node[1], wide), as(node[2], DType::i64)}),
            node[0].dtype());
}

}  // namespace

void add_detection_operators(OperatorTable& table) {
  table["NonMaxSuppression"] = on_values(import_suppression);
  table["RoiAlign"] = on_values(import_roi_align);
}

}  // namespace headrace::onnx
