#include "compiler/lower/lowering.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "base/yielding.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::compiler {
namespace {

// These need no `lower_node`: they are leaves or reshapes, or a pass or the planner deals with
// them.
template <class Op, class... Listed>
constexpr bool is_one_of = (std::is_same_v<Op, Listed> || ...);
template <class Op>
constexpr bool has_no_launch =
    is_one_of<Op, ir::Input, ir::Constant, ir::Packed, ir::Assign, ir::Reshape, ir::Flatten,
              ir::Squeeze, ir::Unsqueeze, ir::CheckParts, ir::ShapeOf, ir::SumTo, ir::Composite,
              ir::Guard, ir::Choose, ir::Tuple, ir::Parameter, ir::While, ir::Result>;

View lower_current(Lowering& lowering) {
  const ir::Node& node = lowering.node();
  if (const auto* input = node.as<ir::Input>()) return lowering.input(*input);
  if (const auto* constant = node.as<ir::Constant>())
    return lowering.constant(constant->data, node.type.dtype);
  if (const auto* packed = node.as<ir::Packed>())
    return lowering.constant(packed->data, packed->format.storage);
  if (node.type.element_count() == 0) return lowering.allocate(node.type);
  if (node.is_reshape()) return lowering.reshape(lowering.operand(0), node.type.sizes);
  return std::visit(
      [&]<class Op>(const Op& op) -> View {
        if constexpr (has_no_launch<Op>) {
          fail(ErrorCode::internal, "{} was not resolved before planning", node.origin->describe());
        } else {
          return lower_node(lowering, op);
        }
      },
      node.op);
}

// For each node, a linked list of the values that no later launch reads. Outputs are in none.
struct LastUses {
  LastUses(const ir::Program& program, const std::vector<ValueId>& fused_into)
      : first(program.size(), absent), next(program.size(), absent) {
    std::vector<ValueId> reader(program.size(), absent);
    for (ValueId id = 0; id < program.size(); ++id) {
      for (const ValueId operand : program[id].operands) {
        if (operand != absent) reader[operand] = std::max(reader[operand], fused_into[id]);
      }
    }
    for (const ValueId output : program.outputs) reader[output] = absent;
    for (ValueId id = 0; id < program.size(); ++id) {
      if (reader[id] != absent) next[id] = std::exchange(first[reader[id]], id);
    }
  }

  std::vector<ValueId> first, next;
};

// A norm or an attention that was written out has the origin of one of its parts, such as a Div.
std::string_view type_of(const ir::Node& node) {
  if (node.is<ir::Attention>() || node.is<ir::CachedAttention>()) return "Attention";
  if (const auto* norm = node.as<ir::LayerNorm>()) return norm->centred ? "LayerNorm" : "RMSNorm";
  return node.origin->op;
}

// Costs are counted as the bytes of memory traffic that would take as long. The user's own kernels
// may take any time, and so may attention over a cache.
double length_in_tiles(const ir::Program& program, const Plan& plan) {
  constexpr double launch_cost = 2048, flops_per_byte = 4;
  double cost = 0;
  for (const Launch& launch : plan.launches) {
    cost += launch_cost + static_cast<double>(launch.work.bytes) + launch.flops / flops_per_byte;
  }
  for (const ir::Node& node : program.nodes) {
    if (const auto* call = node.as<ir::Call>())
      cost += call->function->steps.value_or(HUGE_VAL) * kernels::cpu::tile_bytes / Resumable::turn;
  }
  return std::ranges::any_of(program.nodes, &ir::Node::is<ir::CachedAttention>)
             ? HUGE_VAL
             : cost / kernels::cpu::tile_bytes;
}

// The plan's time on one modest core. It need only tell a short run from a long one.
std::chrono::nanoseconds expected_time(const Plan& plan) {
  constexpr double flops_per_nanosecond = 64, bytes_per_nanosecond = 8, longest = 1e15;
  double time = 0;
  for (const Launch& launch : plan.launches) {
    time += std::max(launch.flops / flops_per_nanosecond,
                     static_cast<double>(launch.work.bytes) / bytes_per_nanosecond);
  }
  return std::chrono::nanoseconds(static_cast<std::int64_t>(std::min(time, longest)));
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Call& op) {
  const kernels::CallProblem problem{op.function,
                                     static_cast<int>(lowering.node().operands.size())};
  std::deque<View> inputs;
  std::vector<Binding> operands;
  operands.reserve(problem.input_count + 1);
  for (int number = 0; number < problem.input_count; ++number)
    operands.push_back(
        {kernels::CallProblem::input(number), inputs.emplace_back(lowering.dense_operand(number))});
  View result = lowering.allocate(op.result);
  operands.push_back({problem.output(), result});
  lowering.launch(problem, operands);
  return result;
}

Plan lower(const ir::Program& program, const Target& target, bool fuse) {
  return Lowering(program, target, fuse).run();
}

WeightFormat format_of(const ir::Node& weights) {
  const auto* packed = weights.as<ir::Packed>();
  return packed != nullptr ? packed->format : WeightFormat{weights.type.dtype};
}

Lowering::Lowering(const ir::Program& program, const Target& target, bool fuse)
    : program_(program),
      target_(target),
      fuse_(fuse),
      is_output_(program.size()),
      fused_into_(group_elementwise(program, target, fuse)),
      views_(program.size()) {
  for (const ValueId output : program.outputs) is_output_[output] = true;
  if (fuse) group_concatenations(program, fused_into_);
  if (fuse && target.traits().chains_convolutions) group_convolutions(program, target, fused_into_);
}

Plan Lowering::run() && {
  const LastUses last_uses(program_, fused_into_);
  blocks_.reserve(program_.size());
  for (current_ = 0; current_ < program_.size(); ++current_) {
    if (fused_into_[current_] != current_) continue;
    yield_to_urgent_work();
    const std::size_t launches = plan_.launches.size();
    views_[current_] = lower_current(*this);
    if (plan_.launches.size() > launches && !node().is<ir::Elementwise>())
      explain(current_, node().unfused);
    // The next views then reuse memory that is still in the cache, however long the program is.
    for (ValueId id = last_uses.first[current_]; id != absent; id = last_uses.next[id])
      views_[id] = {};
  }
  bind_outputs();
  if (fuse_) add_mirrors();
  resolve_places();
  plan_.length_in_tiles = length_in_tiles(program_, plan_);
  plan_.expected_time = expected_time(plan_);
  return std::move(plan_);
}

View Lowering::dense_operand(std::size_t index, const AxisOrder& order) {
  return dense_value(node().operand(index), order);
}

View Lowering::dense_value(ValueId id, const AxisOrder& order) {
  if (id == absent) return {};
  if (views_[id].is_dense(order)) return views_[id];
  const auto [entry, added] = dense_copies_.try_emplace({id, order});
  if (added) entry->second = dense(views_[id], order);
  return entry->second;
}

View Lowering::dense_operand(std::size_t index) {
  if (node().operand(index) == absent) return {};
  if (operand(index).is_row_major()) return operand(index);
  return dense_operand(index, row_major(operand(index).rank()));
}

View Lowering::dense(const View& view, const AxisOrder& order) {
  if (view.is_dense(order)) return view;
  View result = allocate({view.dtype, view.sizes}, order);
  copy(view, result);
  return result;
}

View Lowering::with_contiguous_rows(View view) {
  if (view.sizes.back() > 1 && view.strides.back() != 1) view = dense(view, row_major(view.rank()));
  view.strides.back() = 1;
  return view;
}

View Lowering::reshape(const View& view, std::span<const Index> sizes) {
  if (auto result = view.reshaped(sizes)) return std::move(*result);
  return *dense(view, row_major(view.rank())).reshaped(sizes);
}

int Lowering::add_block(Place::Kind kind, std::size_t index, std::size_t bytes) {
  blocks_.push_back({kind, index, bytes});
  return static_cast<int>(blocks_.size()) - 1;
}

View Lowering::allocate(const ir::Type& type, const AxisOrder& order) {
  return View::dense(add_block(Place::Kind::arena, 0, type.bytes()), type, order);
}

View Lowering::allocate(const ir::Type& type) {
  return View::dense(add_block(Place::Kind::arena, 0, type.bytes()), type.dtype, type.sizes);
}

View Lowering::allocate_bytes(std::size_t bytes) {
  return allocate({DType::u8, {static_cast<Index>(bytes)}});
}

View Lowering::input(const ir::Input& input) {
  const ir::Type& type = node().type;
  return View::dense(add_block(Place::Kind::input, input.index, type.bytes()), type.dtype,
                     type.sizes);
}

// A packed constant may be larger or smaller than its elements, so the blob gives the block's size.
View Lowering::constant(const std::shared_ptr<const Blob>& data, DType dtype) {
  const ir::Type& type = node().type;
  const std::size_t bytes = node().is<ir::Packed>() ? data->size() : type.bytes();
  plan_.constants.push_back(data);
  return View::dense(add_block(Place::Kind::constant, plan_.constants.size() - 1, bytes), dtype,
                     type.sizes);
}

void Lowering::check_size(std::span<const Binding> operands, double flops) const {
  const auto is_huge = [](const Binding& operand) {
    return operand.view.element_count() > limits::launch_elements;
  };
  if (flops > limits::launch_flops || std::ranges::any_of(operands, is_huge)) {
    fail(ErrorCode::out_of_memory, "{}: it is past the limit of 2^38 elements or 2^50 operations",
         node().origin->describe());
  }
}

Launch& Lowering::launch(kernels::Problem problem, std::span<const Binding> operands,
                         double flops) {
  check_size(operands, flops);
  Launch& added =
      plan_.launches.emplace_back(Launch{.kernel = target_.make_kernel(std::move(problem)),
                                         .origin = node().origin,
                                         .type = type_of(node()),
                                         .flops = flops,
                                         .work = {.flops = flops}});
  added.operands.reserve(operands.size() + 1);
  added.operands.resize(operands.size());
  for (const auto& [slot, view] : operands) {
    if (view.block < 0) continue;
    added.operands.at(slot) = {Place::Kind::arena, slot.role, static_cast<std::size_t>(view.block),
                               view.offset * size_of(view.dtype)};
    added.work.bytes += std::min(view.distinct_bytes(), blocks_[view.block].bytes);
  }
  add_workspace(added);
  return added;
}

void Lowering::add_workspace(Launch& launch) {
  if (const std::size_t bytes = launch.kernel.workspace_bytes(); bytes != 0) {
    launch.operands.push_back({Place::Kind::arena, kernels::Role::workspace,
                               static_cast<std::size_t>(allocate_bytes(bytes).block)});
  }
}

void Lowering::may_overwrite(const View& input, const View& result) {
  const Launch& launch = plan_.launches.back();
  const auto in_block = [&](const Place& place) {
    return place.kind != Place::Kind::none && std::cmp_equal(place.index, input.block);
  };
  if (!fuse_ || input.block < 0 || !target_.works_in_place(launch.kernel) ||
      input.dtype != result.dtype || input.offset != 0 || input.sizes != result.sizes ||
      blocks_[input.block].bytes != blocks_[result.block].bytes ||
      !input.is_dense(result.order()) || std::ranges::count_if(launch.operands, in_block) != 1) {
    return;
  }
  overwrites_.push_back({plan_.launches.size() - 1, input.block, result.block});
}

void Lowering::explain(ValueId id, std::string_view reason) {
  auto& unfused = plan_.launches.back().unfused;
  const std::pair entry(program_[id].origin, reason);
  if (!reason.empty() && std::ranges::count(unfused, entry) == 0) unfused.push_back(entry);
}

void Lowering::copy(const View& from, const View& to) {
  if (to.element_count() == 0) return;
  kernels::ElementwiseProblem problem{.shape = to.sizes, .output_strides = to.strides};
  problem.inputs.push_back({from.dtype, from.broadcast(to.sizes).strides});
  const kernels::Slot output = problem.output();
  launch(std::move(problem), {{kernels::ElementwiseProblem::input(0), from}, {output, to}});
}

void Lowering::bind_outputs() {
  for (const ValueId output : program_.outputs) {
    current_ = output;
    const View& view = views_[output];
    const ir::Type& type = node().type;
    const AxisOrder order = row_major(type.rank());
    const std::size_t index = plan_.outputs.size();
    plan_.outputs.push_back(type);
    // A value that fills a block of the arena is computed straight into the result instead.
    Storage& block = blocks_[view.block];
    if (block.kind == Place::Kind::arena && block.bytes == type.bytes() && view.offset == 0 &&
        view.is_dense(order)) {
      block = {Place::Kind::output, index, block.bytes};
    } else {
      copy(view, View::dense(add_block(Place::Kind::output, index, type.bytes()), type, order));
    }
  }
}

// Gives for each block the one whose memory it uses, and makes that one last as long.
std::vector<std::size_t> Lowering::share_blocks(std::vector<ArenaBlock>& arena) const {
  std::vector<std::size_t> host(arena.size());
  std::iota(host.begin(), host.end(), 0);
  for (const auto& [launch, input, result] : overwrites_) {
    ArenaBlock& dying = arena[host[input]];
    if (dying.bytes == 0 || dying.last != launch || arena[result].bytes == 0) continue;
    dying.last = arena[result].last;
    arena[result] = {};
    host[result] = host[input];
  }
  return host;
}

void Lowering::resolve_places() {
  std::vector<ArenaBlock> arena(blocks_.size());
  for (std::size_t step = 0; step < plan_.launches.size(); ++step) {
    for (const Place& place : plan_.launches[step].operands) {
      if (place.kind == Place::Kind::none || blocks_[place.index].kind != Place::Kind::arena)
        continue;
      ArenaBlock& block = arena[place.index];
      if (block.bytes == 0) block = {blocks_[place.index].bytes, step};
      block.last = step;
    }
  }
  const std::vector<std::size_t> host = share_blocks(arena);
  plan_.arena_bytes = lay_out_arena(arena, target_.traits().alignment);
  for (Launch& launch : plan_.launches) {
    for (Place& place : launch.operands) {
      if (place.kind == Place::Kind::none) continue;
      const Storage& block = blocks_[place.index];
      const std::size_t start = arena[host[place.index]].offset;
      place = {block.kind, place.role, block.index, start + place.offset, start, block.bytes};
      if (place.kind == Place::Kind::constant)
        place.constant = plan_.constants[place.index]->data() + place.offset;
    }
  }
}

}  // namespace headrace::compiler
