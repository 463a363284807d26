#include "graph/ops/attributes.hpp"

#include <fmt/ranges.h>

#include "base/fail.hpp"

namespace headrace::ir {

std::string nth_name(std::string_view names, int index) {
  for (; index > 0; --index) names.remove_prefix(names.find(", ") + 2);
  return std::string(names.substr(0, names.find(',')));
}

std::string join_attributes(std::string_view op_name, std::string_view names,
                            const std::vector<std::string>& texts) {
  std::string list;
  for (int index = 0; index < std::ssize(texts); ++index) {
    if (texts[index].empty()) continue;
    list += (list.empty() ? "" : ", ") + nth_name(names, index);
    if (texts[index] != attribute_text(true)) list += "=" + texts[index];
  }
  return list.empty() ? std::string(op_name) : fmt::format("{}{{{}}}", op_name, list);
}

std::string attribute_text(bool value) { return value ? "true" : ""; }
std::string attribute_text(Index value) { return std::to_string(value); }
std::string attribute_text(double value) { return fmt::format("{:.7g}", value); }
std::string attribute_text(DType value) { return std::string(to_string(value)); }
std::string attribute_text(ScalarOp value) { return std::string(name(value)); }
std::string attribute_text(ReduceOp value) { return std::string(name(value)); }

std::string attribute_text(const CellRule& value) {
  if (value == CellRule()) return "";
  const auto text_of = [](const CellRule::Function& function) -> std::string {
    if (function.shape != CellRule::Function::Shape::line)
      return function.shape == CellRule::Function::Shape::tanh ? "tanh" : "sigmoid";
    return fmt::format("line({:.7g},{:.7g},{:.7g},{:.7g})", function.slope, function.offset,
                       function.low, function.high);
  };
  return join_attributes("CellRule", "gate, candidate, output, bound, resets_first, coupled",
                         {text_of(value.gate), text_of(value.candidate), text_of(value.output),
                          attribute_text(value.bound), attribute_text(value.resets_first),
                          attribute_text(value.coupled)});
}

std::string attribute_text(const Epilogue& value) {
  using enum Epilogue::Activation;
  std::vector<std::string> steps;
  if (value.bias) steps.emplace_back("bias");
  if (value.residual) steps.emplace_back("residual");
  if (value.activation != none) steps.emplace_back(name(value.activation));
  if (value.activation == clip)
    steps.back() += fmt::format("({:.7g},{:.7g})", value.low, value.high);
  if (value.activation == leaky_relu) steps.back() += fmt::format("({:.7g})", value.slope);
  return fmt::format("{}", fmt::join(steps, "+"));
}

std::string attribute_text(const Requantization& value) {
  if (value.result != DType::u8) return attribute_text(value.result);
  const auto text_of = [](const Requantization::Rounding& rounding) {
    return fmt::format("u8(zero {}, {} to {})", rounding.zero, rounding.low, rounding.high);
  };
  if (value.own_scale == 0) return text_of(value.first);
  return fmt::format("{}*{:.7g}+(residual-{})*{:.7g} to {}", text_of(value.first), value.own_scale,
                     value.residual_zero, value.residual_scale, text_of(value.second));
}

std::string attribute_text(const std::string& value) {
  return value.empty() ? value : fmt::format("{:?}", value);
}

std::string attribute_text(const Type& value) {
  return attribute_text(value.dtype) + (value.ranked ? describe_sizes(value.sizes) : "[...]");
}

}  // namespace headrace::ir
