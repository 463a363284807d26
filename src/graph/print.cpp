#include "graph/print.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

namespace headrace::ir {
namespace {

constexpr Index most_printed_elements = 8;

template <class T>
std::string text_of(const T& op) {
  return attribute_text(op);
}
std::string text_of(const Constant& /*op*/) { return "Constant"; }
std::string text_of(const Composite& op) { return op.definition->describe(); }
std::string text_of(const Packed& op) {
  return fmt::format("Packed{{storage={}, bytes={}}}", to_string(op.format.storage),
                     op.data->size());
}
std::string text_of(const Call& op) {
  return fmt::format("Call{{function={}}}", attribute_text(op.function->name));
}
std::string text_of(const While& op) { return fmt::format("While{{states={}}}", op.states); }
std::string text_of(const Elementwise& op) {
  return attribute_text(op.op) + (op.implicit ? "{implicit}" : "");
}

std::string value_list(std::span<const ValueId> ids) {
  std::string text;
  for (const ValueId id : ids)
    text += (text.empty() ? "" : ", ") + (id != absent ? fmt::format("%{}", id) : "_");
  return text;
}

void print_into(std::string& text, const Program& program, const std::string& indent) {
  for (ValueId id = 0; id < program.size(); ++id) {
    const Node& node = program[id];
    text += fmt::format("{}%{} = {}", indent, id, attribute_text(node.op));
    if (node.is<Constant>() && node.type.element_count() <= most_printed_elements) {
      const std::optional<Indices> integers = program.integers(id);
      text += integers ? attribute_text(*integers) : attribute_text(program.numbers(id));
    }
    if (!node.operands.empty()) text += "(" + value_list(node.operands) + ")";
    text +=
        fmt::format(" : {}  # {}\n",
                    node.results.empty() ? attribute_text(node.type) : attribute_text(node.results),
                    printable(node.origin->describe()));
    if (const auto* loop = node.as<While>()) print_into(text, *loop->body, indent + "  ");
  }
  text += fmt::format("{}return {}\n", indent, value_list(program.outputs));
}

}  // namespace

std::string attribute_text(const Op& op) {
  return std::visit([](const auto& each) { return text_of(each); }, op);
}

std::string print(const Program& program) {
  std::string text;
  print_into(text, program, "");
  return text;
}

}  // namespace headrace::ir
