// NonMaxSuppression. Its work depends on the boxes' values, so it runs on the CPU.

#include <algorithm>
#include <array>
#include <cmath>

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

}  // namespace

void add_suppression(OperatorTable& table) {
  table["NonMaxSuppression"] = Operator(import_suppression);
}

}  // namespace headrace::onnx
