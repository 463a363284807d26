// A transposed convolution as ordinary ones. Along an axis, input i and tap k meet in output
// i * stride + k * dilation. Taps whose outputs are whole strides apart form a phase, which is a
// convolution of stride 1, and the phases' results are interleaved. No filter is padded with zeros,
// which would turn an infinity into NaN: phases with a tap fewer get a convolution of their own.

#include <algorithm>
#include <numeric>

#include "base/division.hpp"
#include "base/limits.hpp"
#include "graph/api/windows.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

/// Neighbouring phases with equally many taps.
struct PhaseRun {
  Index first = 0, count = 0, taps = 0;
};

/// The phases of one axis. Phase p has the taps p, p + period and so on.
struct Phases {
  explicit Phases(const ir::Window::Axis& window)
      : axis(window),
        period(axis.stride / std::gcd(axis.stride, axis.dilation)),
        spacing(axis.dilation / std::gcd(axis.stride, axis.dilation)),
        count(std::min(period, axis.size)) {
    const Index most = divide_up(axis.size, period), longer = axis.size - (most - 1) * period;
    runs.push_back({0, longer, most});
    if (longer < count) runs.push_back({longer, count - longer, most - 1});
  }

  /// The taps of the run's convolution, as [tap, phase].
  Indices taps_of(const PhaseRun& run) const {
    Indices taps(limits::table_size(run.taps, run.count));
    for (Index index = 0; index < std::ssize(taps); ++index)
      taps[index] = run.first + index % run.count + (run.taps - 1 - index / run.count) * period;
    return taps;
  }

  /// Merges the axes [step, phase] at `place` into one. That pair is output step * stride + phase *
  /// dilation, and the outputs between are 0.
  Value interleave(const Value& x, Index place) const {
    const Index steps = sizes_of(x)[place];
    if (count == 1 || axis.dilation == 1)
      return merge_with_next(pad_axis(x, place + 1, 0, axis.stride - count), place);
    const Index length = limits::table_size(steps * axis.stride + (count - 1) * axis.dilation);
    Indices sources(length, steps * count);
    for (Index index = 0; index < steps * count; ++index)
      sources[index / count * axis.stride + index % count * axis.dilation] = index;
    return gather(pad_axis(merge_with_next(x, place), place, 0, 1), integers(x, sources), place);
  }

  ir::Window::Axis axis;
  Index period, spacing, count;
  std::vector<PhaseRun> runs;
};

/// (x, filters). The filters are rearranged as soon as their own sizes are known, so that they are
/// packed once.
struct TransposedConvolution {
  ir::Window window;
  Index groups = 1;
  Indices extra, wanted;  // The attributes output_padding and output_shape.

  std::vector<Phases> phases_of(const Indices& filters) const {
    if (filters.size() < 3 || groups < 1 || filters[0] % groups != 0) {
      reject("the filters {} do not fit {} group(s)", ir::describe_sizes(filters), groups);
    }
    const auto axes = window.resolve(Indices(filters.size() - 2, ir::unknown), part_of(filters, 2));
    return {axes.begin(), axes.end()};
  }

  // For one run of each axis: [batch, groups * phases... * outputs, steps...].
  Value convolve_runs(const Value& x, Value filters, const std::vector<Phases>& all,
                      const std::vector<PhaseRun>& runs) const {
    const Indices shape = sizes_of(filters);
    Indices split{groups, shape[0] / groups, shape[1]}, tap_axes, phase_axes, sizes;
    Indices dilations, before, after;
    Index phases = 1;
    for (Index index = 0; index < std::ssize(all); ++index) {
      const PhaseRun& run = runs[index];
      filters = gather(filters, integers(filters, all[index].taps_of(run)), 2 + index);
      tap_axes.push_back(std::ssize(split));
      phase_axes.push_back(std::ssize(split) + 1);
      split.insert(split.end(), {run.taps, run.count});
      sizes.push_back(run.taps);
      phases *= run.count;
      dilations.push_back(all[index].spacing);
      before.push_back((run.taps - 1) * dilations.back());
      // Every run gives as many steps as the longest.
      after.push_back((all[index].runs.front().taps - 1) * dilations.back());
    }
    filters =
        reshape(transpose(reshape(filters, split), joined({{0}, phase_axes, {2, 1}, tap_axes})),
                joined({{groups * phases * shape[1], shape[0] / groups}, sizes}));
    return convolve(x, filters, {}, {.dilations = dilations, .pads = joined({before, after})},
                    groups);
  }

  // Calls `leaf` for each choice of one run on every axis, and `join` on the results that differ
  // only in the run of one axis.
  using Leaf = std::function<Value(const std::vector<PhaseRun>&)>;
  using Join = std::function<Value(const Values&, Index axis)>;
  static Value for_each_choice(const std::vector<Phases>& all, const Leaf& leaf, const Join& join,
                               std::vector<PhaseRun> chosen = {}) {
    if (chosen.size() == all.size()) return leaf(chosen);
    Values parts;
    chosen.emplace_back();
    for (const PhaseRun& run : all[chosen.size() - 1].runs) {
      chosen.back() = run;
      parts.push_back(for_each_choice(all, leaf, join, chosen));
    }
    return parts.size() == 1 || !join ? parts.front() : join(parts, std::ssize(chosen) - 1);
  }

  // The amounts to add before and after an axis that has `length` outputs so far.
  std::pair<Index, Index> margins(const ir::Window::Axis& axis, Index input, Index length,
                                  Index index, Index count) const {
    const Index whole = (input - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1 +
                        (extra.empty() ? 0 : extra[index]);
    Index kept = whole - axis.pad_begin - axis.pad_end, begin = axis.pad_begin;
    if (!wanted.empty() || window.padding != ir::Window::Padding::given) {
      kept = wanted.empty() ? input * axis.stride : wanted[wanted.size() - count + index];
      const Index total = wanted.empty() ? whole - kept : std::max<Index>(whole - kept, 0);
      begin =
          window.padding == ir::Window::Padding::extra_after ? total >> 1 : total - (total >> 1);
    }
    return {-begin, begin + kept - length};
  }

  // Interleaves the results of `convolve_runs`, with the channels last in memory, and cuts the
  // padding off.
  Value assemble(std::span<const Value> parts, const Indices& image, const Indices& filters) const {
    const std::vector<Phases> all = phases_of(filters);
    const Index count = std::ssize(all);
    if ((!extra.empty() && std::ssize(extra) != count) ||
        (!wanted.empty() && std::ssize(wanted) < count)) {
      reject("output_padding and output_shape must have {} entries", count);
    }
    // [batch, step, phase, step, phase..., group, output]
    const auto spread = [&, next = parts.begin()](const std::vector<PhaseRun>& runs) mutable {
      const Value& part = *next++;
      Indices counts, order{0};
      for (Index index = 0; index < count; ++index) {
        counts.push_back(runs[index].count);
        order.insert(order.end(), {3 + count + index, 2 + index});
      }
      const Indices steps = part_of(sizes_of(part), 2);
      return transpose(reshape(part, joined({{image[0], groups}, counts, {filters[1]}, steps})),
                       joined({order, {1, 2 + count}}));
    };
    Value y = for_each_choice(
        all, spread, [](const Values& runs, Index axis) { return concat(runs, 2 + 2 * axis); });
    Indices before(count + 2), after(count + 2);
    for (Index index = 0; index < count; ++index) {
      y = all[index].interleave(y, 1 + index);
      const Index length = sizes_of(y)[1 + index];
      const auto [first, last] = margins(all[index].axis, image[2 + index], length, index, count);
      // A slice is a view, where a pad would copy.
      if (first <= 0 && last <= 0 && length + first + last > 0) {
        y = slice(y, 1 + index, -first, length + last);
      } else {
        before[2 + index] = first;
        after[2 + index] = last;
      }
    }
    return pad(move_axis(merge_with_next(y, 1 + count), -1, 1), before, after);
  }

  static bool is_ready(const ir::Operands& in) { return in[1].is_static(); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(TransposedConvolution, window, groups, extra, wanted);
};

/// (the result of each `convolve_runs`..., x)
struct InterleavePhases {
  TransposedConvolution op;
  Indices filters;

  ir::Type infer(const ir::Operands& in) const {
    ir::Type type = ir::Type::of_rank(in[0].dtype, std::ssize(filters));
    if (in[0].ranked) type.sizes[0] = in[0].sizes[0];
    type.sizes[1] = op.groups * filters[1];
    return type;
  }
  Value decompose(const Values& in) const { return op.assemble(in, sizes_of(in.back()), filters); }
  HEADRACE_ATTRIBUTES(InterleavePhases, op, filters);
};

Value TransposedConvolution::decompose(const Values& in) const {
  const Indices shape = sizes_of(in[1]);
  const std::vector<Phases> all = phases_of(shape);
  Values operands;
  for_each_choice(all,
                  [&](const std::vector<PhaseRun>& runs) {
                    return operands.emplace_back(convolve_runs(in[0], in[1], all, runs));
                  },
                  {});
  operands.push_back(in[0]);
  return written_out(InterleavePhases{*this, shape}, operands);
}

Value import_transposed(NodeImport& node) {
  node.ignore("kernel_shape");
  const TransposedConvolution rule{node.window(), node.integer("group", 1),
                                   node.list("output_padding"), node.list("output_shape")};
  for (const Indices& sizes : {rule.extra, rule.wanted}) {
    Shape(sizes).element_count();  // Refuses a size that is negative or huge.
  }
  Value y = composite(rule, {widened(node[0]), widened(node[1])});
  if (node.maybe(2)) y = y + along(widened(node[2]), 1, node[1]);
  return as(y, node[0].dtype());
}

}  // namespace

void add_transposed_convolution(OperatorTable& table) {
  table["ConvTranspose"] = Operator(import_transposed);
}

}  // namespace headrace::onnx
