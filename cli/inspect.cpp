#include "base/fail.hpp"
#include "commands.hpp"
#include "headrace/onnx.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

void print_values(std::string_view title, const std::vector<ValueInfo>& values) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(values.size());
  for (const ValueInfo& value : values) rows.push_back({value.name, format_type(value)});
  fmt::print("\n{}\n", title);
  print_table(rows);
}

}  // namespace

void inspect(const std::string& model) {
  const ModelInfo info = [&] {
    const Progress progress("Loading");
    return inspect_onnx(model);
  }();
  fmt::print("{}\n", printable(model));
  print_table({{"producer", info.producer.empty() ? "not given" : info.producer},
               {"opset", std::to_string(info.opset)},
               {"weights", format_bytes(info.weight_bytes)}});
  print_values("Inputs", info.inputs);
  print_values("Outputs", info.outputs);

  std::vector<std::vector<std::string>> rows;
  rows.reserve(info.operators.size());
  for (const auto& [name, count] : info.operators) rows.push_back({name, std::to_string(count)});
  fmt::print("\nOperators\n");
  print_table(rows);

  if (info.unsupported.empty()) return fmt::print("\nHeadrace supports all of this model.\n");
  fmt::print("\nUnsupported\n");
  for (const std::string& gap : info.unsupported) fmt::print("  {}\n", printable(gap));
  fail(ErrorCode::unsupported, "{} cannot be run", model);
}

}  // namespace headrace::cli
