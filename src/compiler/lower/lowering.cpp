#include "compiler/lower/lowering.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/floats.hpp"
#include "base/limits.hpp"
#include "base/yielding.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::compiler {
namespace {

// A cache line, and what cuBLASLt wants of its workspace.
constexpr std::size_t cpu_alignment = 64, gpu_alignment = 256;

View lower_current(Lowering& lowering) {
  const ir::Node& node = lowering.node();
  if (const auto* input = node.as<ir::Input>()) return lowering.input(*input);
  if (const auto* constant = node.as<ir::Constant>())
    return lowering.constant(constant->data, node.type.dtype);
  if (const auto* packed = node.as<ir::Packed>())
    return lowering.constant(packed->data,
                             is_half(packed->stored) ? packed->stored : node.type.dtype);
  if (node.type.element_count() == 0) return lowering.allocate(node.type);
  if (node.is_reshape()) return lowering.reshape(lowering.operand(0), node.type.sizes);
  return std::visit(
      [&](const auto& op) -> View {
        if constexpr (requires { lower_node(lowering, op); }) return lower_node(lowering, op);
        fail(ErrorCode::internal, "{} was not resolved before planning", node.origin->describe());
      },
      node.op);
}

// A norm or an attention that was written out has the origin of one of its parts, such as a Div.
std::string_view type_of(const ir::Node& node) {
  if (std::holds_alternative<ir::Attention>(node.op)) return "Attention";
  if (const auto* norm = node.as<ir::LayerNorm>()) return norm->centred ? "LayerNorm" : "RMSNorm";
  return node.origin->op;
}

// Counts in bytes of memory traffic that take as long. The user's own kernels may take any time.
bool is_brief(const ir::Program& program, const Plan& plan) {
  constexpr double launch_cost = 2048, flops_per_byte = 4;
  double cost = 0;
  for (const Launch& launch : plan.launches) {
    cost += launch_cost + static_cast<double>(launch.work.bytes) + launch.flops / flops_per_byte;
  }
  return cost <= kernels::cpu::tile_bytes &&
         std::ranges::none_of(program.nodes, &ir::Node::is<ir::Call>);
}

// Of a modest core. It need only tell a short run from a long one.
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
  std::vector<View> operands;
  while (operands.size() < lowering.node().operands.size())
    operands.push_back(lowering.dense_operand(operands.size()));
  View result = operands.emplace_back(lowering.allocate(op.result));
  lowering.launch(kernels::CallProblem{op.function}, std::move(operands));
  return result;
}

Plan lower(const ir::Program& program, const LowerOptions& options) {
  return Lowering(program, options).run();
}

Lowering::Lowering(const ir::Program& program, const LowerOptions& options)
    : program_(program),
      options_(options),
      is_output_(program.size()),
      fused_into_(group_elementwise(program, options)),
      views_(program.size()) {
  for (const ValueId output : program.outputs) is_output_[output] = true;
  group_convolutions(program, options, fused_into_);
}

Plan Lowering::run() && {
  for (current_ = 0; current_ < program_.size(); ++current_) {
    if (fused_into_[current_] != current_) continue;
    yield_to_urgent_work();
    const std::size_t launches = plan_.launches.size();
    views_[current_] = lower_current(*this);
    if (plan_.launches.size() > launches && !node().is<ir::Elementwise>())
      explain(current_, node().unfused);
  }
  bind_outputs();
  resolve_places();
  plan_.brief = is_brief(program_, plan_);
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
  return dense_operand(index, row_major(operand(index).rank()));
}

View Lowering::dense(const View& view, const AxisOrder& order) {
  if (view.is_dense(order)) return view;
  View result = allocate({view.dtype, view.sizes}, order);
  copy(view, result);
  return result;
}

View Lowering::reshape(const View& view, std::span<const Index> sizes) {
  if (auto result = view.reshaped(sizes)) return std::move(*result);
  return *dense(view, row_major(view.rank())).reshaped(sizes);
}

View Lowering::add_block(Place place, const ir::Type& type, const AxisOrder& order) {
  blocks_.push_back({place, type.bytes()});
  return View::dense(static_cast<int>(blocks_.size()) - 1, type, order);
}

View Lowering::allocate(const ir::Type& type, const AxisOrder& order) {
  return add_block({Place::Kind::arena}, type, order);
}

View Lowering::allocate_bytes(std::size_t bytes) {
  return allocate({DType::u8, {static_cast<Index>(bytes)}});
}

View Lowering::input(const ir::Input& input) {
  return add_block({Place::Kind::input, static_cast<std::size_t>(input.index)}, node().type,
                   row_major(node().type.rank()));
}

View Lowering::constant(std::shared_ptr<const Blob> data, DType dtype) {
  plan_.constants.push_back(std::move(data));
  return add_block({Place::Kind::constant, plan_.constants.size() - 1}, {dtype, node().type.sizes},
                   row_major(node().type.rank()));
}

void Lowering::check_size(const std::vector<View>& operands, double flops) const {
  const auto is_huge = [](const View& view) {
    return view.element_count() > limits::launch_elements;
  };
  if (flops > limits::launch_flops || std::ranges::any_of(operands, is_huge)) {
    fail(ErrorCode::out_of_memory, "{}: it is past the limit of 2^38 elements or 2^50 operations",
         node().origin->describe());
  }
}

void Lowering::add_launch(Launch launch, std::vector<View> operands) {
  const std::size_t workspace =
      launch.kernel ? launch.kernel->workspace_bytes() : launch.gpu_kernel->workspace_bytes;
  launch.origin = node().origin;
  launch.type = type_of(node());
  launch.work = {launch.kernel
                     ? label_of(launch, launch.kernel->name(), static_cast<bool>(options_.gpu))
                     : nullptr,
                 launch.flops};
  for (const View& view : operands) {
    if (view.block >= 0)
      launch.work.bytes += std::min(view.distinct_bytes(), blocks_[view.block].bytes);
  }
  if (workspace != 0) operands.push_back(allocate_bytes(workspace));
  launch.operands.reserve(operands.size());
  for (const View& view : operands) {
    launch.operands.push_back(view.block < 0
                                  ? Place()
                                  : Place{Place::Kind::arena, static_cast<std::size_t>(view.block),
                                          view.offset * size_of(view.dtype)});
  }
  plan_.launches.push_back(std::move(launch));
}

void Lowering::may_overwrite(const View& input, const View& result) {
  const Launch& launch = plan_.launches.back();
  const auto in_block = [&](const Place& place) {
    return place.kind != Place::Kind::none && std::cmp_equal(place.index, input.block);
  };
  if (options_.gpu || !options_.fuse || input.block < 0 || !launch.kernel->works_in_place() ||
      input.dtype != result.dtype || input.offset != 0 || input.sizes != result.sizes ||
      blocks_[input.block].bytes != blocks_[result.block].bytes ||
      !input.is_dense(result.order()) || std::ranges::count_if(launch.operands, in_block) != 1) {
    return;
  }
  overwrites_.push_back({plan_.launches.size() - 1, input.block, result.block});
}

void Lowering::describe_fusion(const Epilogue& epilogue) {
  constexpr std::string_view names[] = {"",        "clip", "gelu",       "gelu_tanh", "tanh",
                                        "sigmoid", "silu", "hard_swish", "leaky_relu"};
  std::string text;
  for (const std::string_view part :
       {std::string_view(epilogue.bias ? "bias" : ""),
        std::string_view(epilogue.residual ? "residual" : ""),
        is_relu(epilogue) ? "relu" : names[static_cast<std::size_t>(epilogue.activation)]}) {
    if (!part.empty()) text.append(text.empty() ? "" : ", ").append(part);
  }
  describe_fusion(std::move(text));
}

void Lowering::explain(ValueId id, std::string_view reason) {
  auto& unfused = plan_.launches.back().unfused;
  const std::pair entry(program_[id].origin, reason);
  if (!reason.empty() && std::ranges::count(unfused, entry) == 0) unfused.push_back(entry);
}

void Lowering::copy(const View& from, const View& to) {
  if (to.element_count() == 0) return;
  launch(
      kernels::ElementwiseProblem{
          to.sizes, {{from.dtype, from.broadcast(to.sizes).strides}}, {}, to.strides},
      {from, to});
}

void Lowering::bind_outputs() {
  for (const ValueId output : program_.outputs) {
    current_ = output;
    const View& view = views_[output];
    const ir::Type& type = node().type;
    const AxisOrder order = row_major(type.rank());
    const Place place{Place::Kind::output, plan_.outputs.size()};
    plan_.outputs.push_back(type);
    // A value that fills a block of the arena is computed straight into the result instead.
    Block& block = blocks_[view.block];
    if (block.place.kind == Place::Kind::arena && block.bytes == type.bytes() && view.offset == 0 &&
        view.is_dense(order)) {
      block.place = place;
    } else {
      copy(view, add_block(place, type, order));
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
      if (place.kind == Place::Kind::none || blocks_[place.index].place.kind != Place::Kind::arena)
        continue;
      ArenaBlock& block = arena[place.index];
      if (block.bytes == 0) block = {blocks_[place.index].bytes, step};
      block.last = step;
    }
  }
  const std::vector<std::size_t> host = share_blocks(arena);
  plan_.arena_bytes = lay_out_arena(arena, options_.gpu ? gpu_alignment : cpu_alignment);
  for (Launch& launch : plan_.launches) {
    for (Place& place : launch.operands) {
      if (place.kind == Place::Kind::none) continue;
      const Block& block = blocks_[place.index];
      const std::size_t start = arena[host[place.index]].offset;
      place = {block.place.kind, block.place.index, start + place.offset, start, block.bytes};
      if (place.kind == Place::Kind::constant)
        place.constant = plan_.constants[place.index]->data() + place.offset;
    }
  }
}

}  // namespace headrace::compiler
