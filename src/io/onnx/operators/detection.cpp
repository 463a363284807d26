// Operators on boxes. Their work depends on the boxes' values, so they run on the CPU.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/limits.hpp"
#include "graph/api/resumable_operator.hpp"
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
};

/// Boxes that were kept, side by side, so that another is compared with a vector of them at once.
struct BoxGroup {
  static constexpr Index width = 16;
  using Lanes = std::array<float, width>;

  /// Puts the box in that lane and in all the later ones, which thus never hold anything else.
  void put(const Box& box, Index first) {
    for (Index lane = first; lane < width; ++lane) {
      for (const int axis : {0, 1}) {
        low[axis][lane] = box.low[axis];
        high[axis][lane] = box.high[axis];
      }
      areas[lane] = box.area();
    }
  }

  float shared_length(const Box& box, int axis, Index lane) const {
    const float own_low = low[axis][lane], own_high = high[axis][lane];
    const float other_low = box.low[axis], other_high = box.high[axis];
    return (other_high < own_high ? other_high : own_high) -
           (own_low < other_low ? other_low : own_low);
  }

  /// Whether the intersection over the union is above `most` for any of them.
  bool overlaps(const Box& box, float most) const {
    const float area = box.area();
    int found = 0;
    for (Index lane = 0; lane < width; ++lane) {
      const float height = shared_length(box, 0, lane), length = shared_length(box, 1, lane);
      const float common = height * length, ratio = common / (areas[lane] + area - common);
      found |= (height > 0 ? 1 : 0) & (length > 0 ? 1 : 0) & (ratio > most ? 1 : 0);
    }
    return found != 0 || most < 0;
  }

  std::array<Lanes, 2> low, high;
  Lanes areas;
};

struct Candidate {
  float score;
  Index box;

  // The better is the greater. Of equal scores, that is the earlier box.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : box > other.box;
  }
};

// Adds to a heap the boxes from `first` on whose scores are high enough.
void nominate(std::span<const float> scores, Index first, float least_score,
              std::vector<Candidate>& heap) {
  for (const float score : scores) {
    const Index box = first++;
    if (std::isnan(score) || score <= least_score) continue;
    heap.push_back({score, box});
    std::push_heap(heap.begin(), heap.end());
  }
}

bool overlaps_any(const Box& box, std::span<const BoxGroup> groups, float most_overlap) {
  return std::ranges::any_of(
      groups, [&](const BoxGroup& group) { return group.overlaps(box, most_overlap); });
}

// One class of one image. It gives the boxes that it keeps, best first, and then -1.
Resumable suppress(CustomTile tile, bool centred) {
  constexpr Index chunk = 2048, comparison_steps = BoxGroup::width, heap_steps = 64;
  const Index classes = tile.input_shape(1)[1], count = tile.input_shape(1)[2],
              line = static_cast<Index>(tile.index);
  const float* const boxes = &tile.input<float>(0)[line / classes * count * 4];
  const std::span scores = tile.input<float>(1).subspan(line * count, count);
  const Index room = tile.output_shape()[2], most = std::min(tile.input<Index>(2)[0], room);
  const std::span output = tile.output<Index>().subspan(line * room, room);
  const float most_overlap = tile.input<float>(3)[0], least_score = tile.input<float>(4)[0];

  // Reserved whole, since growing copies. Pages that are never used cost nothing.
  std::vector<Candidate> heap;
  std::vector<BoxGroup> kept;
  heap.reserve(count);
  kept.reserve(std::max<Index>(most, 0) / BoxGroup::width + 1);
  for (Index first = 0; first < count; first += chunk) {
    const Index length = std::min(chunk, count - first), before = std::ssize(heap);
    nominate(scores.subspan(first, length), first, least_score, heap);
    if (first < room) std::ranges::fill(output.subspan(first, std::min(chunk, room - first)), -1);
    co_yield length + (std::ssize(heap) - before) * heap_steps / 4;
  }
  for (Index found = 0; !heap.empty() && found < most;) {
    std::pop_heap(heap.begin(), heap.end());
    const Index best = heap.back().box;
    heap.pop_back();
    const Box box(boxes + 4 * best, centred);
    bool suppressed = false;
    for (Index first = 0; first < std::ssize(kept) && !suppressed; first += chunk) {
      const Index length = std::min(chunk, std::ssize(kept) - first);
      suppressed = overlaps_any(box, std::span(kept).subspan(first, length), most_overlap);
      co_yield length* comparison_steps;
    }
    if (!suppressed) {
      if (found % BoxGroup::width == 0) kept.emplace_back();
      kept.back().put(box, found % BoxGroup::width);
      output[found++] = best;
    }
    co_yield heap_steps;
  }
}

Value import_suppression(NodeImport& node) {
  const auto setting = [&](std::size_t index, DType dtype, double fallback) {
    return node.maybe(index) ? as(reshape(node[index], Shape()), dtype)
                             : scalar(node[0], dtype, fallback);
  };
  // A constant limit bounds the result, which would otherwise have room for every box.
  const double limit = node.maybe(2) ? scalar_of(node[2]).value_or(HUGE_VAL) : 0;
  const auto room = static_cast<Index>(limit < 0x1p62 ? std::max(limit, 0.0) : 0x1p62);
  const CustomOperator op{.name = "non-maximum suppression",
                          .dtype = DType::i64,
                          .shape =
                              [room](const std::vector<Shape>& in) {
                                if (in[1].size() == 3 && in[0] == Shape{in[1][0], in[1][2], 4})
                                  return Shape{in[1][0], in[1][1], std::min(in[1][2], room)};
                                reject("the boxes {} do not fit the scores {}", to_string(in[0]),
                                       to_string(in[1]));
                              },
                          .tiles =
                              [](const std::vector<Shape>& in) {
                                return static_cast<std::size_t>(in[1][0] * in[1][1]);
                              },
                          .rank = 3};
  const auto start = [centred = node.flag("center_point_box")](CustomTile tile) {
    return suppress(tile, centred);
  };
  const Value kept =
      resumable(op, start,
                {as(node[0], DType::f32), as(node[1], DType::f32), setting(2, DType::i64, 0),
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

void add_detection_operators(OperatorTable& table) {
  table["NonMaxSuppression"] = Operator(import_suppression);
  table["RoiAlign"] = Operator(import_roi_align);
}

}  // namespace headrace::onnx
