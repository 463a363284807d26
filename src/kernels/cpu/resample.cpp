// Resizing and separable pooling. For each line of the output, the input's rows are merged into
// one, which stays in the cache and is then merged along its length. A long line is cut into
// segments.

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "kernels/cpu/simd/merges.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

using ResampleAxis = ResampleProblem::Axis;
using ResampleKind = ResampleProblem::Kind;

// Outputs that are spread over more vectors than this are faster gathered.
constexpr Index most_reach = 4;
constexpr Index most_staged_lines = 32;
// Four lines of this length fill a first-level cache.
constexpr Index usual_span = 2048;

Merge merge_of(ResampleKind kind, const ResampleAxis& axis) {
  if (kind == ResampleKind::weighted) return axis.weights.empty() ? Merge::pick : Merge::weigh;
  return kind == ResampleKind::max ? Merge::max : Merge::sum;
}

// The taps of one window that lie from `first` up to `end`.
Range taps_within(const ResampleAxis& axis, Index output, Index first, Index end) {
  const auto taps_before = [&](Index place) {
    const Index distance = std::max<Index>(place - axis.start(output), 0);
    return std::min(axis.dilation == 1 ? distance : divide_up(distance, axis.dilation), axis.taps);
  };
  return {taps_before(first), taps_before(end) - taps_before(first)};
}

float divisor_at(ResampleKind kind, const ResampleAxis& axis, Index output) {
  const bool padded = kind == ResampleKind::average_with_padding;
  return static_cast<float>(taps_within(axis, output, padded ? -axis.pad_begin : 0,
                                        axis.input + (padded ? axis.pad_end : 0))
                                .count);
}

/// What `LineTaps` points to, for one segment.
struct SegmentTable {
  std::vector<std::int32_t> starts, offsets;
  std::vector<float> factors;
  Index reach = 0;

  bool operator==(const SegmentTable&) const = default;
};

/// Both ranges count elements of a line. The inputs may reach beyond it.
struct LineSegment {
  Range inputs, outputs;
  std::size_t table = 0;
};

// The factors of one piece of a segment, whose lanes belong to these pixels.
void add_factors(const ResampleProblem& problem, std::span<const Index> pixels,
                 std::vector<float>& factors) {
  const ResampleAxis& axis = *problem.columns;
  const Merge merge = merge_of(problem.kind, axis);
  for (Index tap = 0; merge == Merge::weigh && tap < axis.taps; ++tap) {
    for (const Index pixel : pixels) factors.push_back(axis.weights[pixel * axis.taps + tap]);
  }
  if (merge != Merge::sum) return;
  for (const Index pixel : pixels) factors.push_back(divisor_at(problem.kind, axis, pixel));
}

SegmentTable table_of_pixels(const ResampleProblem& problem, const LineSegment& segment) {
  SegmentTable table;
  for (Index at = segment.outputs.first; at < segment.outputs.end(); at += problem.inner) {
    const Index pixel = quotient(at, problem.inner);
    table.starts.push_back(static_cast<std::int32_t>(problem.columns->start(pixel) * problem.inner -
                                                     segment.inputs.first));
    add_factors(problem, {&pixel, 1}, table.factors);
  }
  return table;
}

SegmentTable table_of_vectors(const ResampleProblem& problem, const LineSegment& segment,
                              Index lanes) {
  SegmentTable table;
  std::vector<Index> pixels(lanes), places(lanes);
  const Range outputs = segment.outputs;
  for (Index done = 0; done < outputs.count; done += lanes) {
    const Index first = outputs.first + std::clamp<Index>(outputs.count - lanes, 0, done);
    for (Index lane = 0; lane < lanes; ++lane) {
      const Index at = std::min(first + lane, outputs.end() - 1);
      pixels[lane] = quotient(at, problem.inner);
      places[lane] = (problem.columns->start(pixels[lane]) - pixels[lane]) * problem.inner + at;
    }
    const auto [low, high] = std::ranges::minmax(places);
    table.starts.push_back(static_cast<std::int32_t>(low - segment.inputs.first));
    for (const Index place : places)
      table.offsets.push_back(static_cast<std::int32_t>(place - low));
    table.reach = std::max(table.reach, divide_up(high - low + 1, lanes));
    add_factors(problem, pixels, table.factors);
  }
  if (table.reach > most_reach) table.reach = 0;
  return table;
}

// As many pixels from `first` on as suit the cache and a tile's time.
LineSegment segment_from(const ResampleProblem& problem, Index first) {
  const ResampleAxis& axis = *problem.columns;
  const Index inner = problem.inner, window = axis.reach() * inner;
  const Index most_inputs = std::min(std::max(usual_span, 8 * window),
                                     2 * ResampleProblem::most_terms / problem.rows.taps);
  const Index most_outputs = std::min(8 * usual_span, 2 * ResampleProblem::most_terms / axis.taps);
  Index low = axis.start(first), high = low, end = first + 1;
  for (; end < axis.output && (end + 1 - first) * inner <= most_outputs; ++end) {
    const Index lower = std::min(low, axis.start(end)), higher = std::max(high, axis.start(end));
    if ((higher - lower) * inner + window > most_inputs) break;
    low = lower;
    high = higher;
  }
  return {{low * inner, (high - low) * inner + window}, {first * inner, (end - first) * inner}};
}

class Resampler final : public TiledKernel {
 public:
  Resampler(const ResampleProblem& problem, std::size_t workers) : problem_(problem) {
    if (problem.columns) {
      cut_lines();
      problem_.columns->starts = Extents();  // The tables have all that is needed of these.
      problem_.columns->weights = std::vector<float>();
    } else {
      span_ = std::min({problem.inner, 8 * usual_span,
                        round_up(ResampleProblem::most_terms / problem.rows.taps, max_lanes)});
      segment_count_ = divide_up(problem.inner, span_);
      width_ = span_;
    }
    pitch_ = round_up(span_, max_lanes) + most_reach * max_lanes;
    // A tap costs about as much as moving a byte, and one that is shuffled or gathered as two.
    const Index along = problem.columns ? 2 * problem.columns->taps : 0;
    const Index work = (span_ + 32) * (problem.rows.taps + 2) + (width_ + 32) * (along + 4);
    const Index fitting = std::clamp<Index>(2 * usual_span / span_ / 4 * 4, 4, most_staged_lines);
    staged_lines_ = std::clamp<Index>(tile_bytes / work, 1, fitting);
    items_ = divide_up(line_count(), staged_lines_) * segment_count_;
    tiles_ = count_tiles(items_, std::min(staged_lines_, line_count()) * work, tile_bytes, workers);
  }

  std::string_view name() const override {
    return problem_.kind == ResampleKind::weighted ? "resample" : "separable pool";
  }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Range items = even_part(items_, tiles_, static_cast<Index>(tile));
    const Memory memory{static_cast<const std::byte*>(operands[ResampleProblem::input]),
                        scratch<const void*>(Scratch::pointers, problem_.rows.taps),
                        scratch<float>(Scratch::left, staged_lines_ * pitch_)};
    const bool rounds = problem_.result == DType::u8;
    float* const sums = rounds ? scratch<float>(Scratch::sums, staged_lines_ * width_) : nullptr;
    void* const output = operands[ResampleProblem::output];
    for (Index item = items.first; item < items.end(); ++item) {
      const Index block = quotient(item, segment_count_);
      const Range lines = fixed_part(line_count(), staged_lines_, block);
      const LineSegment segment = segment_at(item - block * segment_count_);
      const Index corner = lines.first * output_length_ + segment.outputs.first;
      if (!rounds) {
        make_lines(lines, segment, memory, static_cast<float*>(output) + corner, output_length_);
        continue;
      }
      make_lines(lines, segment, memory, sums, width_);
      for (Index line = 0; line < lines.count; ++line) {
        routines_->to_bytes(sums + line * width_, segment.outputs.count,
                            static_cast<std::uint8_t*>(output) + corner + line * output_length_);
      }
    }
  }

 private:
  struct Memory {
    const std::byte* input;
    const void** rows;
    float* staged;
  };
  struct Line {
    Index image, y;
  };

  // Regular windows give most segments the same table.
  void cut_lines() {
    for (Index done = 0; done < output_length_; done = segments_.back().outputs.end()) {
      LineSegment& segment = segments_.emplace_back(segment_from(problem_, done / problem_.inner));
      SegmentTable table = by_pixels_ ? table_of_pixels(problem_, segment)
                                      : table_of_vectors(problem_, segment, vector_lanes());
      if (tables_.empty() || tables_.back() != table) tables_.push_back(std::move(table));
      segment.table = tables_.size() - 1;
      span_ = std::max(span_, segment.inputs.count);
      width_ = std::max(width_, segment.outputs.count);
    }
    segment_count_ = std::ssize(segments_);
  }

  Index line_count() const { return problem_.outer * problem_.rows.output; }
  LineSegment segment_at(Index number) const {
    if (problem_.columns) return segments_[number];
    const Range part = fixed_part(problem_.inner, span_, number);
    return {part, part};
  }

  Line line_at(Index number) const {
    const Index image = quotient(number, problem_.rows.output);
    return {image, number - image * problem_.rows.output};
  }
  Line after(Line line) const {
    return line.y + 1 < problem_.rows.output ? Line{line.image, line.y + 1}
                                             : Line{line.image + 1, 0};
  }
  float divisor_of(Line line) const {
    return down_ == Merge::sum ? divisor_at(problem_.kind, problem_.rows, line.y) : 1;
  }

  void make_lines(Range lines, const LineSegment& segment, const Memory& memory, float* output,
                  Index stride) const {
    if (problem_.columns) return merge_both_ways(lines, segment, memory, output, stride);
    Line line = line_at(lines.first);
    for (Index i = 0; i < lines.count; ++i, line = after(line)) {
      merge_rows(point_at_rows(line, segment.inputs.first, memory), divisor_of(line),
                 segment.inputs.count, output + i * stride);
    }
  }

  // A line that picks the same row as the line before is copied from that.
  void merge_both_ways(Range lines, const LineSegment& segment, const Memory& memory, float* output,
                       Index stride) const {
    std::array<const float*, most_staged_lines> merged;
    std::array<float*, most_staged_lines> outputs, repeats;
    std::array<float, most_staged_lines> divisors;
    Index count = 0;
    Line line = line_at(lines.first);
    for (Index i = 0; i < lines.count; ++i, line = after(line)) {
      if (down_ == Merge::pick && i > 0 && line.y > 0 &&
          problem_.rows.start(line.y) == problem_.rows.start(line.y - 1)) {
        repeats[i - count] = output + i * stride;
        continue;
      }
      divisors[count] = divisor_of(line);
      merged[count] = stage(line, segment.inputs, memory, memory.staged + count * pitch_);
      outputs[count++] = output + i * stride;
    }
    const SegmentTable& table = tables_[segment.table];
    const auto merge = by_pixels_ ? routines_->pixels : routines_->vectors;
    merge({.merge = across_,
           .lines = merged.data(),
           .line_count = count,
           .line_divisors = divisors.data(),
           .taps = problem_.columns->taps,
           .step = problem_.columns->dilation * problem_.inner,
           .starts = table.starts.data(),
           .factors = table.factors.data(),
           .pixel = problem_.inner,
           .offsets = table.offsets.data(),
           .reach = table.reach,
           .outputs = outputs.data(),
           .length = segment.outputs.count});
    for (float* const repeat : std::span(repeats).first(lines.count - count))
      std::copy_n(repeat - stride, segment.outputs.count, repeat);
  }

  RowTaps point_at_rows(Line line, Index first_element, const Memory& memory) const {
    const ResampleAxis& axis = problem_.rows;
    const Range taps = problem_.kind == ResampleKind::weighted
                           ? Range{0, axis.taps}
                           : taps_within(axis, line.y, 0, axis.input);
    const Index start = axis.start(line.y) + taps.first * axis.dilation;
    for (Index tap = 0; tap < taps.count; ++tap) {
      const Index row = std::clamp<Index>(start + tap * axis.dilation, 0, axis.input - 1);
      memory.rows[tap] =
          memory.input +
          ((line.image * axis.input + row) * input_length_ + first_element) * element_bytes_;
    }
    return {.merge = down_,
            .rows = memory.rows,
            .count = taps.count,
            .weights = down_ == Merge::weigh ? &axis.weights[line.y * axis.taps] : nullptr};
  }

  void merge_rows(RowTaps taps, float divisor, Index length, float* output) const {
    taps.divisor = divisor;
    if (taps.count == 0) {
      std::fill_n(output, length, padding_ / divisor);
    } else {
      (element_bytes_ == 1 ? routines_->byte_rows : routines_->float_rows)(taps, length, output);
    }
  }

  // Gives those inputs of the merged rows, with what lies beyond the line's ends.
  const float* stage(Line line, Range inputs, const Memory& memory, float* buffer) const {
    const Index before = std::clamp<Index>(-inputs.first, 0, inputs.count);
    const Index inside =
        std::clamp<Index>(input_length_ - inputs.first, before, inputs.count) - before;
    if (inside > 0) {
      const RowTaps taps = point_at_rows(line, inputs.first + before, memory);
      if (inside == inputs.count && serves_in_place(taps, inside, memory))
        return static_cast<const float*>(taps.rows[0]);
      merge_rows(taps, 1, inside, buffer + before);
    }
    if (problem_.kind == ResampleKind::weighted) {
      const Index inner = problem_.inner;
      for (Index at = before; at > 0; at -= inner) copy_pixel(buffer + at, buffer + at - inner);
      for (Index at = before + inside; at < inputs.count; at += inner)
        copy_pixel(buffer + at - inner, buffer + at);
    } else {
      std::fill_n(buffer, before, padding_);
      std::fill(buffer + before + inside, buffer + inputs.count, padding_);
    }
    return buffer;
  }

  void copy_pixel(const float* from, float* to) const {
    if (problem_.inner == 1) {
      *to = *from;
    } else {
      std::copy_n(from, problem_.inner, to);
    }
  }

  // Vectors are read whole, so some of the input must follow the row.
  bool serves_in_place(const RowTaps& taps, Index length, const Memory& memory) const {
    if (taps.count != 1 || taps.merge == Merge::weigh || element_bytes_ == 1) return false;
    const Index start = (static_cast<const std::byte*>(taps.rows[0]) - memory.input) / 4;
    return start + length + most_reach * max_lanes <=
           problem_.outer * problem_.rows.input * input_length_;
  }

  ResampleProblem problem_;
  const MergeRoutines* routines_ = &merge_routines();
  Merge down_ = merge_of(problem_.kind, problem_.rows);
  Merge across_ = problem_.columns ? merge_of(problem_.kind, *problem_.columns) : Merge::pick;
  float padding_ = down_ == Merge::max ? -std::numeric_limits<float>::infinity() : 0;
  bool by_pixels_ = problem_.inner >= vector_lanes();
  Index element_bytes_ = static_cast<Index>(size_of(problem_.dtype));
  Index input_length_ = problem_.inner * (problem_.columns ? problem_.columns->input : 1);
  Index output_length_ = problem_.inner * (problem_.columns ? problem_.columns->output : 1);
  std::vector<LineSegment> segments_;
  std::vector<SegmentTable> tables_;
  Index span_ = 0, width_ = 0;  // The most inputs and outputs of a segment.
  Index pitch_ = 0;             // Between staged lines, with room for vectors that reach further.
  Index segment_count_ = 1, staged_lines_ = 1, items_ = 1, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const ResampleProblem& problem, std::size_t workers) {
  return std::make_unique<Resampler>(problem, workers);
}

}  // namespace headrace::kernels::cpu
