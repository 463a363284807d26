#include "io/onnx/containers/containers.hpp"

#include "graph/api/new_node.hpp"
#include "io/onnx/containers/sequence.hpp"

namespace headrace::onnx {
namespace {

using Role = Container::Role;
using Kind = OnnxType::Kind;

/// (parts...)
struct Holds {
  Role role = {};
  Index axis = 0;

  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  // Only a program that takes a container for a tensor comes here.
  static Value decompose(const Values& /*in*/) { reject("its result is not a tensor of numbers"); }
  HEADRACE_ATTRIBUTES(Holds, role, axis);
};

/// (x, condition)
struct OnlyIf {
  std::string failure;

  static constexpr std::size_t shape_operands = 1;
  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  Value decompose(const Values& in) const {
    if (scalar_of(in[1]) == 0) reject("{}", failure);
    return in[0];
  }
  HEADRACE_ATTRIBUTES(OnlyIf, failure);
};

const Holds* holder_of(const Value& x) {
  if (!x) return nullptr;
  const detail::GraphState& graph = detail::GraphState::of(x);
  return composite_of<Holds>(graph.program[graph.id(x)]);
}

// Nothing for strings.
std::optional<DType> element_dtype(int data_type) {
  const std::optional<DType> dtype = find_dtype(data_type);
  if (dtype || data_type == string_type) return dtype;
  fail(ErrorCode::unsupported, "{}",
       data_type == 0 ? "a value of no known type" : "the element type " + type_name(data_type));
}

Value take_first(std::span<const Value>& tensors) {
  const Value& first = tensors.front();
  tensors = tensors.subspan(1);
  return first;
}

Value as_elements(const Value& x, std::optional<DType> dtype) { return dtype ? x : as_strings(x); }

}  // namespace

std::optional<Container> Container::of(const Value& x) {
  const Holds* const holder = holder_of(x);
  if (holder == nullptr) return std::nullopt;
  detail::GraphState& graph = detail::GraphState::of(x);
  Container container{holder->role, {}, holder->axis};
  for (const ir::ValueId id : graph.program[graph.id(x)].operands)
    container.parts.push_back(id != ir::absent ? graph.value(id) : Value());
  return container;
}

Value Container::value() const {
  detail::NewNode node("", parts.front());
  return node.result(node.add(define(Holds{role, axis}), node.optional(parts),
                              ir::Type::unranked(parts.front().dtype())));
}

bool is_container(const Value& x) { return holder_of(x) != nullptr; }

bool has_role(const Value& x, Role role) { return is_container(x) && holder_of(x)->role == role; }

void require_tensor(const Value& x) {
  if (is_container(x))
    fail(ErrorCode::unsupported, "an input of the type {}", to_string(onnx_type_of(x)));
}

Value change_tensors(const Value& x, const std::function<Value(const Value&)>& change) {
  std::optional<Container> container = Container::of(x);
  if (!container) return x ? change(x) : x;
  for (Value& part : container->parts) part = change_tensors(part, change);
  return container->value();
}

Value without_strings(const Value& x) {
  if (is_strings(x)) return Container::of(x).value().parts[0];
  require_tensor(x);
  return x;
}

Value only_if(const Value& x, const Value& condition, const std::string& failure) {
  return change_tensors(
      x, [&](const Value& part) { return written_out(OnlyIf{failure}, {part, condition}); });
}

Value optional_content(const Value& x) {
  if (!has_role(x, Role::optional)) return x;
  const Values parts = Container::of(x).value().parts;
  return only_if(parts[1], parts[0], "the optional is empty");
}

OnnxType onnx_type_of(const Value& x) {
  const std::optional<Container> container = Container::of(x);
  if (!container) return {.dtype = x.dtype()};
  const Values& parts = container->parts;
  switch (container->role) {
    case Role::strings:
      return {};
    case Role::map:
    case Role::maps:
      return {container->role == Role::map ? Kind::map : Kind::sequence_of_maps,
              onnx_type_of(parts[1]).dtype, onnx_type_of(parts[0]).dtype};
    case Role::optional: {
      OnnxType type = onnx_type_of(parts[1]);
      type.optional = true;
      return type;
    }
    default:
      return {Kind::sequence, parts[0].dtype()};
  }
}

OnnxType declared_type(const ValueInfoProto& value) {
  std::string_view containers = value.containers;
  OnnxType type{.dtype = element_dtype(value.element_type),
                .optional = containers.starts_with('o')};
  if (type.optional) containers.remove_prefix(1);
  if (containers == "s") {
    if (!type.dtype) fail(ErrorCode::unsupported, "a sequence of strings");
    type.kind = Kind::sequence;
  } else if (!type.optional && (containers == "m" || containers == "sm")) {
    type.kind = containers == "m" ? Kind::map : Kind::sequence_of_maps;
    type.key_dtype = element_dtype(value.key_type);
  } else if (!containers.empty()) {
    fail(ErrorCode::unsupported, "a container of containers");
  }
  return type;
}

// An optional tensor is a list and a shape, since its stand-in may have another rank.
std::vector<ValueInfo> parts_of(const OnnxPort& port) {
  const OnnxType& type = port.type;
  const DType dtype = type.dtype.value_or(DType::i64);
  if (type.is_plain()) return {{port.name, dtype, port.shape}};
  const SymbolicShape list{Dimension()};
  std::vector<ValueInfo> parts;
  if (type.optional) parts.push_back({"present", DType::boolean, SymbolicShape()});
  if (type.kind == Kind::sequence) {
    parts.insert(parts.end(), {{"elements", dtype, list}, {"shapes", DType::i64, list}});
  } else if (type.kind != Kind::tensor) {
    parts = {
        {"keys", type.key_dtype.value_or(DType::i64), list},
        {"values", dtype, SymbolicShape(std::vector<Dimension>(type.kind == Kind::map ? 1 : 2))}};
  } else if (type.optional) {
    parts.insert(parts.end(),
                 {{"elements", dtype, list},
                  {"shape", DType::i64, port.shape ? SymbolicShape{port.shape->size()} : list}});
  } else {
    parts.push_back({"codes", dtype, port.shape});
  }
  for (ValueInfo& part : parts) part.name = port.name + '#' + part.name;
  return parts;
}

void take_apart(const Value& x, const OnnxType& type, Values& tensors) {
  Value content = x;
  if (type.optional) {
    const Values parts = has_role(x, Role::optional) ? Container::of(x).value().parts
                                                     : Values{scalar(x, DType::boolean, 1), x};
    tensors.push_back(parts[0]);
    content = parts[1];
  }
  if (type.kind == Kind::sequence && type.dtype && Sequence::is_known_empty(content))
    content = Sequence::empty(content, *type.dtype).value();
  OnnxType own = onnx_type_of(content);
  const bool is_extra_optional = std::exchange(own.optional, type.optional);
  // Branches and loops have their own words for tensors whose types differ.
  if ((own != type || is_extra_optional) && (is_container(x) || !type.is_plain()))
    reject("types differ: {} and {}", to_string(type), to_string(onnx_type_of(x)));

  if (type.kind == Kind::sequence) {
    const PackedSequence packed = Sequence(content).packed();
    tensors.insert(tensors.end(), {packed.elements, packed.shapes});
  } else if (type.kind != Kind::tensor) {
    const Values parts = Container::of(content).value().parts;
    tensors.insert(tensors.end(), {without_strings(parts[0]), without_strings(parts[1])});
  } else if (const Value numbers = without_strings(content); type.optional) {
    tensors.insert(tensors.end(), {reshape(numbers, {-1}), shape_of(numbers)});
  } else {
    tensors.push_back(numbers);
  }
}

Value assemble(const OnnxType& type, std::span<const Value>& tensors) {
  const Value present = type.optional ? take_first(tensors) : Value();
  Value content = take_first(tensors);
  if (type.kind == Kind::sequence) {
    content = Sequence(PackedSequence{content, take_first(tensors)}).value();
  } else if (type.kind != Kind::tensor) {
    content = Container{type.kind == Kind::map ? Role::map : Role::maps,
                        {as_elements(content, type.key_dtype),
                         as_elements(take_first(tensors), type.dtype)}}
                  .value();
  } else {
    content = as_elements(present ? reshape(content, take_first(tensors)) : content, type.dtype);
  }
  return present ? Container{Role::optional, {present, content}}.value() : content;
}

}  // namespace headrace::onnx
