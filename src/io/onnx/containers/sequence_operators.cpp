// The operators on sequences and optionals.

#include <algorithm>

#include "graph/api/branches.hpp"
#include "io/onnx/containers/sequence.hpp"

namespace headrace::onnx {
namespace {

Value position_input(const NodeImport& node, std::size_t index) {
  const Value position = node[index];
  require_tensor(position);
  if (!is_integer(position.dtype()))
    reject("the position must be an integer, but is {}", to_string(position.dtype()));
  return position;
}

Value import_sequence_construct(NodeImport& node) {
  Sequence sequence = Sequence::empty(node[0], node[0].dtype());
  for (const Value& tensor : node.inputs_from(0)) sequence.insert(tensor);
  return sequence.value();
}

Value import_split_to_sequence(NodeImport& node) {
  const Value lengths = node.maybe(1);
  // The standard ignores keepdims beside lengths. PyTorch's exporter has unbind as a length of 1
  // without it, and ONNX Runtime then drops the axis.
  const bool may_unstack = !lengths || (scalar_of(lengths) == 1 && rank_of(lengths) == 0);
  return Sequence::split(node[0], lengths, node.integer("axis", 0),
                         node.flag("keepdims", true) || !may_unstack)
      .value();
}

Values import_sequence_map(NodeImport& node) {
  const auto body = node.subgraph("body");
  const Values inputs = node.inputs_from(0);
  Value count = Sequence(node[0]).length();
  for (const Value& input : std::span(inputs).subspan(1)) {
    if (is_container(input))
      count =
          only_if(count, equal(count, Sequence(input).length()), "the sequences differ in length");
  }
  const LoopResults lists = joining_loop(count, {}, [&](const Value& step, const Values&) {
    Values arguments = inputs;
    for (Value& each : arguments) each = is_container(each) ? Sequence(each).at(step) : each;
    JoiningStep next;
    for (const Value& output : body->call(arguments, step)) {
      require_tensor(output);
      const PackedSequence one = PackedSequence::of({output});
      next.joined.insert(next.joined.end(), {one.elements, one.shapes});
    }
    return next;
  });
  Values results;
  for (std::size_t index = 0; index < lists.collected.size(); index += 2)
    results.push_back(
        Sequence(PackedSequence{lists.collected[index], lists.collected[index + 1]}).value());
  return results;
}

Value import_optional(NodeImport& node) {
  Value content = node.maybe(0);
  const Value present = node.scalar(DType::boolean, content ? 1 : 0);
  if (content) {
    node.ignore("type");
  } else {
    const OnnxType type = declared_type(parse_type(node.required("type").type_proto));
    content = node.scalar(type.dtype.value_or(DType::i64), 0);
    if (type.kind == OnnxType::Kind::sequence) {
      content = Sequence::empty(content, content.dtype()).value();
    } else if (type.kind != OnnxType::Kind::tensor) {
      fail(ErrorCode::unsupported, "an optional map");
    } else if (!type.dtype) {
      content = as_strings(content);
    }
  }
  const OnnxType type = onnx_type_of(content);
  if (type.optional ||
      (type.kind != OnnxType::Kind::tensor && type.kind != OnnxType::Kind::sequence))
    fail(ErrorCode::unsupported, "an optional {}", to_string(type));
  return Container{Container::Role::optional, {present, content}}.value();
}

// It also takes a value that is no optional, or nothing. As a constant, it decides an If at once.
Value import_optional_has_element(NodeImport& node) {
  if (!has_role(node.maybe(0), Container::Role::optional))
    return node.scalar(DType::boolean, node.maybe(0) ? 1 : 0);
  const Value present = Container::of(node[0]).value().parts[0];
  const std::optional<double> known = scalar_of(present);
  return known ? node.scalar(DType::boolean, *known) : present;
}

}  // namespace

void add_sequence_operators(OperatorTable& table) {
  const auto add = [&](std::string_view name, auto import) {
    table[name] = Operator(import);
    table[name].takes_containers = true;
  };
  add("SequenceConstruct", import_sequence_construct);
  add("SequenceEmpty", [](NodeImport& node) {
    const DType dtype = node.element_type("dtype", DType::f32);
    return Sequence::empty(node.scalar(dtype, 0), dtype).value();
  });
  add("SequenceInsert", [](NodeImport& node) {
    Sequence sequence(node[0]);
    sequence.insert(node[1], node.maybe(2) ? position_input(node, 2) : Value());
    return sequence.value();
  });
  add("SequenceErase", [](NodeImport& node) {
    Sequence sequence(node[0]);
    sequence.erase(node.maybe(1) ? position_input(node, 1) : Value());
    return sequence.value();
  });
  add("SequenceAt", [](NodeImport& node) { return Sequence(node[0]).at(position_input(node, 1)); });
  add("SequenceLength", [](NodeImport& node) { return Sequence(node[0]).length(); });
  add("ConcatFromSequence", [](NodeImport& node) {
    return Sequence(node[0]).concatenated(node.required("axis").i, node.flag("new_axis"));
  });
  add("SequenceMap", import_sequence_map);
  table["SplitToSequence"] = Operator(import_split_to_sequence);
  add("Optional", import_optional);
  add("OptionalHasElement", import_optional_has_element);
  add("OptionalGetElement", [](NodeImport& node) { return optional_content(node[0]); });
}

}  // namespace headrace::onnx
