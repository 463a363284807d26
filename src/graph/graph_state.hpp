#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/locks.hpp"
#include "graph/builder.hpp"
#include "headrace/export.hpp"
#include "headrace/graph.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace::detail {

struct Placeholder {
  ValueKey key = "";
  ValueInfo info;
  /// As in a loaded model, where one name of a size may stand for several sizes.
  bool names_are_labels = false;
  /// If set, the placeholder is this constant in each run that does not feed it.
  std::shared_ptr<const Blob> default_data = {};
  ir::Indices default_sizes = {};
};

/// A variable's value, and the runs that use it.
struct VariableCell {
  UseOrder order;
  Mutex mutex;                 ///< Guards `copies`, to which runs that overlap may each add one.
  std::vector<Buffer> copies;  ///< Of the value, on the devices that have read it. Never empty.
};

struct Variable {
  std::string name;
  DType dtype{};
  Shape shape;
  /// Guarded by `use_order_mutex`. A write from the host puts a new cell here, and leaves the old
  /// one to the runs already submitted.
  std::shared_ptr<VariableCell> cell;
};

struct NamedOutput {
  std::string name;
  ir::ValueId id = ir::absent;

  bool operator==(const NamedOutput&) const = default;
};

struct CompileCache;

/// What the handles of one graph share. The index of each `ir::Input` is its own id.
class HEADRACE_GRAPH_INTERNAL GraphState : public std::enable_shared_from_this<GraphState> {
 public:
  GraphState();
  ~GraphState() { program.clear(); }

  // These throw for a null handle, and need no lock.
  static GraphState& of(const Graph& graph);
  static GraphState& of(const Value& value);
  static const Value& value_of(const Node& node) { return node.value_; }
  Graph graph() { return Graph(shared_from_this()); }
  Value value(ir::ValueId id);
  Node node(ir::ValueId id);
  /// Throws if the value is of another graph.
  ir::ValueId id(const Value& value) const;
  ValueKey key(ir::ValueId id, std::string name) const;

  /// Guards everything below. It is recursive, so that its holder may use the public handles.
  mutable RecursiveMutex mutex;

  /// For a node that the user adds by calling `op`, and has not named.
  ir::Builder builder(std::string_view op);
  /// A u64 that is new in each run.
  ir::ValueId entropy();
  bool is_entropy(ir::ValueId id) const { return id == entropy_; }
  /// Gives them their keys and consecutive ids, and returns the first.
  ir::ValueId add_placeholders(std::vector<Placeholder> added);
  ir::ValueId add_variable(const std::string& name, const ir::Type& type,
                           const std::shared_ptr<const Blob>& initial);
  bool has_name(const std::string& name) const { return ids_.contains(name); }
  /// Throws if another value has the name.
  void add_name(const std::string& name, ir::ValueId id);
  void reserve_names(std::size_t count) {
    ids_.reserve(count);
    names_.reserve(count);
  }
  void prefer_name(const std::string& name, ir::ValueId id) { names_[id] = name; }
  /// Throws `not_found`.
  ir::ValueId find(const ValueKey& key) const;
  std::string name(ir::ValueId id) const;
  /// With the shape that has been inferred.
  ValueInfo info(ir::ValueId id, std::string name) const;
  /// The same, but with what a model declares wherever inference has found no number.
  ValueInfo declared_info(ir::ValueId id, std::string name) const;
  /// Throws if the value is not a variable.
  const std::shared_ptr<Variable>& variable(ir::ValueId id) const;

  ir::Program program;
  ir::OriginPointer origin;  ///< The origin of new nodes, while a `compose::Scope` lives.
  /// How many more calls of the builder the current operator may make. It stops a model file from
  /// asking for a decomposition of any length.
  std::size_t parts_left = SIZE_MAX;
  /// A snapshot, which a run can keep without the lock.
  std::shared_ptr<const std::vector<Placeholder>> placeholders() const;
  std::map<ir::ValueId, std::shared_ptr<Variable>> variables;
  std::vector<NamedOutput> outputs;
  /// Of a model's outputs. They are only reported, since files often declare them wrongly.
  std::map<ir::ValueId, SymbolicShape> declared_shapes;
  std::shared_ptr<CompileCache> compile_cache;

 private:
  ir::Index symbol_for(const std::string& name, bool is_label);

  const std::uint64_t serial_;
  ir::ValueId entropy_ = ir::absent;
  // The placeholders are those of the last snapshot, followed by those that were added since.
  mutable std::shared_ptr<const std::vector<Placeholder>> placeholders_;
  mutable std::vector<Placeholder> new_placeholders_;
  std::unordered_map<std::string, ir::ValueId> ids_;
  std::unordered_map<ir::ValueId, std::string> names_;  // What each value with a name goes by.
  std::vector<std::string> symbol_names_;
  std::map<std::pair<std::string, bool>, ir::Index> named_symbols_;  // By name, and if a label.
};

/// Gives each variable a copy of its tensor, which must fit it. No run sees only some of them.
void write_together(const std::vector<std::shared_ptr<Variable>>& variables,
                    std::vector<Tensor> tensors);

/// A copy of the tensor's elements on the host. It waits for the tensor.
std::shared_ptr<Blob> copy_elements(const Tensor& tensor);

}  // namespace headrace::detail
