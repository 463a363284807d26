#include "compiler/launch.hpp"

namespace headrace::compiler {
namespace {

std::string describe(const Fusion& fusion) {
  std::string text;
  const auto add = [&](std::string_view separator, std::string_view part) {
    if (!part.empty()) text.append(text.empty() ? "" : separator).append(part);
  };
  for (const ir::OriginPointer& origin : fusion.earlier) add(" and ", origin->describe());
  if (const std::size_t steps = fusion.more_steps; steps != 0)
    add(", ", std::to_string(steps) + (steps == 1 ? " more step" : " more steps"));
  const Epilogue& epilogue = fusion.epilogue;
  if (fusion.normalizes) add(", ", "rms norm");
  if (epilogue.bias) add(", ", "bias");
  if (epilogue.residual) add(", ", "residual");
  if (epilogue.activation != Epilogue::Activation::none)
    add(", ", is_relu(epilogue) ? "relu" : name(epilogue.activation));
  if (fusion.gates) add(", ", "gate");
  if (fusion.requantizes) add(", ", "requantisation");
  if (fusion.table) add(", ", "table");
  if (fusion.mirror != DType::f32)
    add(", ", "rounding to " + std::string(to_string(fusion.mirror)));
  return text;
}

}  // namespace

trace::LabelPointer label_of(const Launch& launch, std::string_view kernel, bool falls_back) {
  return trace::make_label({launch.origin->name,
                            std::string(launch.type),
                            {{"kernel", std::string(kernel)}},
                            falls_back,
                            launch.exact});
}

const trace::Work& labelled_work(const Launch& launch) {
  return launch.labelled.get([&] {
    trace::Work work = launch.work;
    work.label = label_of(launch, launch.kernel.cpu().name());
    return work;
  });
}

PlanSummary::Launch summary_of(const Launch& launch, std::string_view kernel) {
  PlanSummary::Launch summary{.kernel = std::string(kernel),
                              .node = launch.origin->describe(),
                              .flops = launch.flops,
                              .fused = describe(launch.fused)};
  for (const auto& [origin, reason] : launch.unfused)
    summary.unfused.push_back(origin->describe() + ": " + std::string(reason));
  return summary;
}

}  // namespace headrace::compiler
