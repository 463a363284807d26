// RoiAlign. Its work depends on the regions' values, so it runs on the CPU.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/limits.hpp"
#include "graph/api/resumable_operator.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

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

  /// A region's extent along one axis of the image, and its samples, those of each bin in turn.
  struct Side {
    double start = 0, length = 0;
    Index per_bin = 0, count = 0, size = 0;

    Sample operator[](Index index) const {
      const double point =
          start + (static_cast<double>(index) + 0.5) * length / static_cast<double>(count);
      if (size == 0 || std::isnan(point) || point < -1 || point > static_cast<double>(size))
        return {};
      const double inside = std::clamp(point, 0.0, static_cast<double>(size - 1));
      const auto low = static_cast<Index>(inside);
      const double beyond = inside - static_cast<double>(low);
      return {{low, std::min(low + 1, size - 1)}, {1 - beyond, beyond}};
    }
  };

  Side side(double first, double last, Index bin_count, Index size) const {
    const double length =
        half_pixel ? (last - first) * scale : std::max((last - first) * scale, 1.0);
    const double each = ratio > 0
                            ? static_cast<double>(ratio)
                            : std::max(std::ceil(length / static_cast<double>(bin_count)), 0.0);
    if (!(each * static_cast<double>(bin_count) <= 1 << 20))
      reject("a region from {} to {} takes too many samples", first, last);
    const auto per_bin = static_cast<Index>(each);
    return {first * scale - (half_pixel ? 0.5 : 0), length, per_bin, per_bin * bin_count, size};
  }

  // Channels are last, and go in blocks of this many where they can, which the compiler vectorises.
  static constexpr Index block = 16;
  using Pooled = std::array<double, block>;

  /// Samples of one row of a bin.
  template <class T>
  struct Row {
    const T* image;
    Index width, channels;
    const Sample& y;
    std::span<const Sample> columns;
  };

  template <Index Count, class T>
  void pool(const Row<T>& row, Pooled& pooled) const {
    static constexpr std::array<T, Count> zeros{};  // A weight of 0 must hide an infinity.
    for (const Sample& x : row.columns) {
      std::array<double, 4> weights;
      std::array<const T*, 4> pixels;
      for (const int corner : {0, 1, 2, 3}) {
        weights[corner] = row.y.weight[corner / 2] * x.weight[corner % 2];
        const Index place = row.y.place[corner / 2] * row.width + x.place[corner % 2];
        pixels[corner] = weights[corner] != 0 ? row.image + place * row.channels : zeros.data();
      }
      const auto term = [&](int corner, Index i) { return weights[corner] * pixels[corner][i]; };
      Pooled next = pooled;  // A copy, which the image cannot overlap.
      if (takes_max) {
        for (Index i = 0; i < Count; ++i)
          next[i] = std::max({next[i], term(0, i), term(1, i), term(2, i), term(3, i)});
      } else {
        for (Index i = 0; i < Count; ++i)
          next[i] += (term(0, i) + term(1, i)) + (term(2, i) + term(3, i));
      }
      pooled = next;
    }
  }

  template <class T>
  void write(std::span<const double> pooled, Index samples, T* output) const {
    const double factor = takes_max ? 1 : 1 / static_cast<double>(samples);
    for (const double value : pooled) {
      *output = static_cast<T>(samples == 0 ? 0 : value * factor);
      output += bins[0] * bins[1];
    }
  }

  // One region.
  template <class T>
  Resumable compute(CustomTile tile) const {
    constexpr Index chunk = 1024, sample_steps = 32;
    const Shape& image = tile.input_shape(0);
    const T* const region = &tile.input<T>(1)[4 * tile.index];
    const Index batch = tile.input<Index>(2)[tile.index];
    if (batch < 0 || batch >= image[0])
      reject("the batch index {} is out of range for {} images", batch, image[0]);
    const Side down = side(region[1], region[3], bins[0], image[1]),
               across = side(region[0], region[2], bins[1], image[2]);
    limits::table_size(down.count, across.count);
    std::vector<Sample> samples;  // Those down the region, and then those across it.
    samples.reserve(down.count + across.count);
    for (Index index = 0; index < down.count + across.count; ++index) {
      samples.push_back(index < down.count ? down[index] : across[index - down.count]);
      co_yield sample_steps;
    }
    const Index channels = image[3], bin_count = bins[0] * bins[1];
    T* const output = &tile.output<T>()[tile.index * channels * bin_count];
    const T* const pixels = tile.input<T>(0).data() + batch * image[1] * image[2] * channels;
    for (Index bin = 0; channels != 0 && bin < bin_count; ++bin) {
      const Sample* const rows = samples.data() + bin / bins[1] * down.per_bin;
      const Sample* const columns = samples.data() + down.count + bin % bins[1] * across.per_bin;
      for (Index channel = 0, taken = 0; channel < channels; channel += taken) {
        taken = channels - channel >= block ? block : 1;
        Pooled pooled;
        pooled.fill(takes_max ? -HUGE_VAL : 0);
        for (Index y = 0; across.per_bin != 0 && y < down.per_bin; ++y) {
          for (Index first = 0; first < across.per_bin; first += chunk) {
            const Index length = std::min(chunk, across.per_bin - first);
            const Row<T> row{pixels + channel, image[2], channels, rows[y],
                             std::span(columns + first, length)};
            taken == block ? pool<block>(row, pooled) : pool<1>(row, pooled);
            co_yield length* sample_steps;
          }
        }
        write(std::span(pooled).first(taken), down.per_bin * across.per_bin,
              output + channel * bin_count + bin);
        co_yield sample_steps;
      }
    }
  }
};

Value import_roi_align(NodeImport& node) {
  const Alignment rule{{node.count("output_height", 1), node.count("output_width", 1)},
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
            if (in[2].size() == 1 && in[1] == Shape{in[2][0], 4})
              return Shape{in[2][0], in[0][3], rule.bins[0], rule.bins[1]};
            reject("the regions {} and indices {} do not fit", to_string(in[1]), to_string(in[2]));
          },
      .tiles = [](const std::vector<Shape>& in) { return static_cast<std::size_t>(in[2][0]); },
      .rank = 4};
  const auto start = [=](CustomTile tile) {
    return wide == DType::f32 ? rule.compute<float>(tile) : rule.compute<double>(tile);
  };
  const Value image = transpose(with_rank(as(node[0], wide), 4, "X"), {0, 2, 3, 1});
  return as(resumable(op, start, {image, as(node[1], wide), as(node[2], DType::i64)}),
            node[0].dtype());
}

}  // namespace

void add_roi_align(OperatorTable& table) { table["RoiAlign"] = Operator(import_roi_align); }

}  // namespace headrace::onnx
