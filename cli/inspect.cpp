#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "executor/feeds.hpp"
#include "headrace/onnx.hpp"
#include "model.hpp"
#include "platform/paths.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

void print_ports(std::string_view title, const std::vector<OnnxPort>& ports) {
  TableRows rows;
  rows.reserve(ports.size());
  for (const auto& [name, type, shape] : ports) {
    rows.push_back({name, type.is_plain()
                              ? detail::describe(ValueInfo{name, *type.dtype, shape})
                              : to_string(type) + (shape ? ' ' + to_string(*shape) : "")});
  }
  fmt::print("\n{}\n", title);
  print_table(rows);
}

void print_properties(const std::map<std::string, std::string>& properties) {
  if (properties.empty()) return;
  constexpr std::size_t longest = 70;  // An alphabet or a list of classes may be one.
  TableRows rows;
  rows.reserve(properties.size());
  for (const auto& [key, value] : properties)
    rows.push_back(
        {key, std::string(cut_to(value, longest)) + (value.size() > longest ? "..." : "")});
  fmt::print("\nMetadata\n");
  print_table(rows);
}

/// Collects what `--dump` asks for, to print it once the progress bar has gone.
struct Dump {
  std::string wanted;
  std::string passes = {}, text = {};

  void operator()(std::string_view pass, std::string_view program) {
    passes += fmt::format("{}, ", pass);
    if (wanted == pass || wanted == "all") text += fmt::format("\nAfter {}\n{}", pass, program);
  }
  void print() const {
    if (text.empty()) reject("--dump: no pass \"{}\" has run; give {}or all", wanted, passes);
    fmt::print("{}", text);
  }
};

void print_plan(const InspectArguments& arguments) {
  Dump dump{arguments.dump};
  CompileOptions options = compile_options(arguments);
  if (!arguments.dump.empty()) options.after_pass = std::ref(dump);
  const Model model = load_model(arguments, options);
  Feeds feeds = read_inputs(model, arguments.inputs);
  generate_inputs(model, arguments.shapes, 0, feeds);
  const PlanSummary plan = [&] {
    const Progress progress("Planning");
    return plan_for(model.executable, feeds);
  }();
  if (options.after_pass) dump.print();
  const Context& context = model.executable.context();
  fmt::print("\nOn {}: {} launches, {} for intermediate values\n",
             printable(describe_context(context, arguments)), plan.launches.size(),
             format_bytes(plan.arena_bytes));
  TableRows rows;
  std::size_t fallbacks = 0;
  for (const PlanSummary::Launch& launch : plan.launches) {
    fallbacks += launch.falls_back ? 1 : 0;
    if (!arguments.plan && !launch.falls_back) continue;
    rows.push_back({launch.kernel + (launch.falls_back ? ", on the CPU" : ""),
                    launch.node + (launch.fused.empty() ? "" : " with " + launch.fused)});
    if (!arguments.plan) continue;
    if (!launch.choice.empty()) rows.push_back({"  chosen", launch.choice});
    for (const std::string& reason : launch.unfused) rows.push_back({"  not fused", reason});
  }
  print_table(rows);
  if (context.properties().kind != DeviceKind::cpu) {
    fmt::print("{} of them fall back to the CPU.\n",
               fallbacks == 0 ? "None" : std::to_string(fallbacks));
  }
  if (!plan.complete) fmt::print("A shape depends on data, so the rest is planned during a run.\n");
}

}  // namespace

void inspect(const InspectArguments& arguments) {
  const std::string& model = arguments.model;
  const ModelInfo info = [&] {
    const Progress progress("Loading");
    return inspect_onnx(platform::to_path(model));
  }();
  std::string opsets = std::to_string(info.opset);
  for (const auto& [domain, version] : info.opsets) {
    if (!domain.empty()) opsets += fmt::format(", {} {}", domain, version);
  }
  fmt::print("{}\n", printable(model));
  print_table({{"producer", info.producer.empty() ? "not given" : info.producer},
               {"opset", opsets},
               {"weights", format_bytes(info.weight_bytes)}});
  print_properties(info.metadata.properties);
  print_ports("Inputs", info.ports.inputs());
  print_ports("Outputs", info.ports.outputs());

  TableRows rows;
  rows.reserve(info.operators.size());
  for (const auto& [name, count] : info.operators) rows.push_back({name, std::to_string(count)});
  fmt::print("\nOperators\n");
  print_table(rows);

  if (info.unsupported.empty()) {
    fmt::print("\nHeadrace supports all of this model.\n");
    if (arguments.on_device) print_plan(arguments);
    return;
  }
  fmt::print("\nUnsupported\n");
  for (const std::string& gap : info.unsupported) fmt::print("  {}\n", printable(gap));
  fail(ErrorCode::unsupported, "{} cannot be run", model);
}

}  // namespace headrace::cli
