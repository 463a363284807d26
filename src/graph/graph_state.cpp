#include "graph/graph_state.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "runtime/job.hpp"

namespace headrace::detail {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

// Runs never write into a cell's memory: an assignment replaces it.
std::shared_ptr<VariableCell> make_cell(const std::shared_ptr<const Blob>& value) {
  auto cell = std::make_shared<VariableCell>();
  cell->copies = {
      wrap_host_memory(value->data(), value->size(), std::const_pointer_cast<Blob>(value))};
  return cell;
}

}  // namespace

GraphState::GraphState()
    : serial_(next_serial()), placeholders_(std::make_shared<std::vector<Placeholder>>()) {}

GraphState& GraphState::of(const Graph& graph) {
  if (!graph.state_) reject("the graph has been moved from");
  return *graph.state_;
}

GraphState& GraphState::of(const Value& value) {
  if (!value) reject("the value is a null handle");
  return *value.graph_;
}

Value GraphState::value(ir::ValueId id) {
  Value value;
  value.graph_ = shared_from_this();
  value.id_ = id;
  return value;
}

Node GraphState::node(ir::ValueId id) {
  Node node;
  node.value_ = value(id);
  return node;
}

ir::ValueId GraphState::id(const Value& value) const {
  // The error omits its name: reading that takes the other graph's lock, perhaps under this one's.
  if (&of(value) != this) reject("a value belongs to another graph");
  return value.id_;
}

ValueKey GraphState::key(ir::ValueId id, std::string name) const {
  ValueKey key(std::move(name));
  key.graph_ = serial_;
  key.id_ = id;
  return key;
}

ir::Builder GraphState::builder(std::string_view op) {
  if (parts_left == 0) reject("writing it out would take over {} steps", limits::operator_parts);
  --parts_left;
  if (origin) return {program, origin};
  return {program, std::make_shared<ir::Origin>(
                       ir::Origin{std::string(op), fmt::format("{}_{}", op, program.size())})};
}

ir::ValueId GraphState::entropy() {
  if (entropy_ == ir::absent)
    entropy_ = builder("random").leaf(ir::Input{program.size()}, {DType::u64, {}});
  return entropy_;
}

ir::Index GraphState::symbol_for(const std::string& name, bool is_label) {
  const ir::Index fresh = ir::symbol(std::ssize(symbol_names_), is_label && !name.empty());
  const ir::Index symbol =
      name.empty() ? fresh : named_symbols_.try_emplace({name, is_label}, fresh).first->second;
  if (symbol == fresh) symbol_names_.push_back(name);
  return symbol;
}

ir::ValueId GraphState::add_placeholders(std::vector<Placeholder> added) {
  const ir::ValueId first = program.size();
  for (Placeholder& placeholder : added) {
    const ValueInfo& info = placeholder.info;
    ir::Node node{ir::Input{program.size()},
                  {},
                  {info.dtype, {}, info.shape.has_value()},
                  std::make_shared<ir::Origin>(ir::Origin{"placeholder", info.name})};
    for (const Dimension& dimension : info.shape.value_or(SymbolicShape())) {
      if (dimension.size().value_or(0) < 0) {
        reject("{}: the shape {} has a negative size", node.origin->describe(),
               to_string(*info.shape));
      }
      node.type.sizes.push_back(dimension.size()
                                    ? *dimension.size()
                                    : symbol_for(dimension.name(), placeholder.names_are_labels));
    }
    program.infer(node);
    add_name(info.name, program.size());
    placeholder.key = key(program.append(std::move(node)), info.name);
    new_placeholders_.push_back(std::move(placeholder));
  }
  return first;
}

std::shared_ptr<const std::vector<Placeholder>> GraphState::placeholders() const {
  if (!new_placeholders_.empty()) {
    auto all = std::make_shared<std::vector<Placeholder>>(*placeholders_);
    all->reserve(all->size() + new_placeholders_.size());
    for (Placeholder& each : std::exchange(new_placeholders_, {})) all->push_back(std::move(each));
    placeholders_ = std::move(all);
  }
  return placeholders_;
}

ir::ValueId GraphState::add_variable(const std::string& name, const ir::Type& type,
                                     const std::shared_ptr<const Blob>& initial) {
  auto variable =
      std::make_shared<Variable>(Variable{name, type.dtype, type.sizes, make_cell(initial)});
  const ir::ValueId id = program.size();
  add_name(name, id);
  program.append(
      {ir::Input{id}, {}, type, std::make_shared<ir::Origin>(ir::Origin{"variable", name})});
  variables.emplace(id, std::move(variable));
  return id;
}

void GraphState::add_name(const std::string& name, ir::ValueId id) {
  if (name.empty()) reject("a name cannot be empty");
  if (ids_.try_emplace(name, id).first->second != id) {
    reject("the graph already has a value named \"{}\"", name);
  }
  names_.try_emplace(id, name);
}

ir::ValueId GraphState::find(const ValueKey& key) const {
  if (key.graph_ == serial_) return key.id_;
  if (key.graph_ != 0) reject("the value \"{}\" belongs to another graph", key.name());
  const auto found = ids_.find(key.name());
  if (found == ids_.end())
    fail(ErrorCode::not_found, "the graph has no value named \"{}\"", key.name());
  return found->second;
}

std::string GraphState::name(ir::ValueId id) const {
  const auto found = names_.find(id);
  if (found != names_.end()) return found->second;
  // Of an operator's several results, only the last has its plain name.
  const ir::OriginPointer& origin = program[id].origin;
  const bool is_last = id + 1 == program.size() || program[id + 1].origin != origin;
  return is_last ? origin->name : fmt::format("{}:{}", origin->name, id);
}

ValueInfo GraphState::info(ir::ValueId id, std::string name) const {
  const ir::Type& type = program[id].type;
  ValueInfo info{std::move(name), type.dtype, {}};
  if (!type.ranked) return info;
  SymbolicShape& shape = info.shape.emplace();
  for (const ir::Index size : type.sizes) {
    if (ir::is_known(size)) {
      shape.emplace_back(size);
    } else {
      shape.emplace_back(size == ir::unknown ? "" : symbol_names_[ir::symbol_number(size)]);
    }
  }
  return info;
}

ValueInfo GraphState::declared_info(ir::ValueId id, std::string name) const {
  ValueInfo merged = info(id, std::move(name));
  const auto found = declared_shapes.find(id);
  if (found == declared_shapes.end()) return merged;
  const SymbolicShape& declared = found->second;
  if (!merged.shape) merged.shape = declared;
  if (merged.shape->size() != declared.size()) return merged;
  for (std::size_t axis = 0; axis < declared.size(); ++axis) {
    Dimension& dimension = (*merged.shape)[axis];
    if (!dimension.size() && declared[axis] != Dimension()) dimension = declared[axis];
  }
  return merged;
}

const std::shared_ptr<Variable>& GraphState::variable(ir::ValueId id) const {
  const auto found = variables.find(id);
  if (found == variables.end()) reject("{} is not a variable", program[id].origin->describe());
  return found->second;
}

void write_together(const std::vector<std::shared_ptr<Variable>>& variables,
                    std::vector<Tensor> tensors) {
  std::vector<std::shared_ptr<VariableCell>> cells;  // The old ones are dropped after the lock.
  cells.reserve(tensors.size());
  for (Tensor& tensor : tensors)
    cells.push_back(make_cell(copy_elements(std::exchange(tensor, {}))));
  const std::lock_guard lock(use_order_mutex());
  for (std::size_t index = 0; index < cells.size(); ++index)
    variables[index]->cell.swap(cells[index]);
}

std::shared_ptr<Blob> copy_elements(const Tensor& tensor) {
  const Tensor host = tensor.to_host();
  const std::span<const std::byte> bytes = host.bytes();
  return Blob::copy_of(bytes.data(), bytes.size());
}

}  // namespace headrace::detail
