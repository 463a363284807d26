#include "generation/loading/decoder_program.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "compiler/passes/rules.hpp"
#include "graph/composites/quantization.hpp"
#include "headrace/onnx.hpp"
#include "platform/paths.hpp"

namespace headrace::generation {
namespace {

using Role = DecoderProgram::Role;

ir::Program extract_outputs(const detail::GraphState& graph, const std::string& logits) {
  std::vector<ValueId> roots;
  for (const auto& [name, id] : graph.outputs)
    roots.insert(name == logits ? roots.begin() : roots.end(), id);
  if (std::ranges::count(graph.outputs, logits, &detail::NamedOutput::name) == 0) {
    reject("it is not a decoder: it has no output \"{}\", but {}", logits,
           quoted_list(graph.outputs, [](const detail::NamedOutput& each) { return each.name; }));
  }
  return graph.program.extract(roots);
}

Role role_of(const ModelFolder& folder, const std::string& name, const ir::Type& type) {
  const bool is_table = is_integer(type.dtype) && (!type.ranked || type.rank() == 2);
  if (is_table && name == folder.tokens) return Role::tokens;
  if (is_table && name == folder.positions) return Role::positions;
  if (name == folder.mask && (!type.ranked || type.rank() == 2)) return Role::mask;
  if (is_floating(type.dtype) && type.rank() >= 3) return Role::past;
  fail(ErrorCode::unsupported, "a language model has nothing to feed to its input \"{}\" of {} {}",
       name, to_string(type.dtype), ir::describe_sizes(type.sizes));
}

// Makes an input the constant 1. For "use_cache_branch" and "logits_to_keep", that asks for what
// each step does: to use the cache, and to give the last position's logits.
void feed_one(ir::Program& program, ValueId id) {
  Indices sizes(program[id].type.rank(), 1);
  ir::Builder builder(program, program[id].origin);
  program[id].op = program[builder.scalar(program[id].type.dtype, 1)].op;
  program[id].type = {program[id].type.dtype, std::move(sizes)};
}

// A quantiser that is not held to weights also rounds both factors of attention's products, by
// ranges over the whole cache. They are multiplied as floats again, which is only more exact.
ValueId multiply_unrounded(compiler::Rewriter& rewriter, ValueId id) {
  using namespace compose;
  if (!rewriter[id].is(ScalarOp::multiply)) return absent;
  // The `DynamicQuantize` of which a value is that result.
  const auto rounding = [&](ValueId value, std::size_t index) {
    const auto* result = value != absent ? rewriter[value].as<ir::Result>() : nullptr;
    if (result == nullptr || result->index != index) return absent;
    const ValueId source = rewriter[value].operands[0];
    return composite_of<DynamicQuantize>(rewriter[source]) != nullptr ? source : absent;
  };
  return rewriter.either_order(id, [&](ValueId sums, ValueId scale) {
    if (!rewriter[sums].is(ScalarOp::cast) || !rewriter[scale].is(ScalarOp::multiply))
      return absent;
    const ir::Node& product = rewriter[rewriter[sums].operands[0]];
    if (composite_of<IntegerMatmul>(product) == nullptr) return absent;
    const auto factors = [&](const ir::Node& node, std::size_t first, std::size_t index) {
      return std::array{rounding(node.operand(first), index),
                        rounding(node.operand(first + 1), index)};
    };
    const std::array bytes = factors(product, 0, 0);
    if (std::ranges::count(bytes, absent) != 0 || factors(product, 2, 2) != bytes ||
        !std::ranges::is_permutation(factors(rewriter[scale], 0, 1), bytes))
      return absent;
    return rewriter.builder(id).add(
        ir::Matmul{}, {rewriter[bytes[0]].operands[0], rewriter[bytes[1]].operands[0]});
  });
}

// Takes the branch that has a past, too.
void simplify_decoder(ir::Program& program) {
  compiler::FoldBudget budget(program);
  const auto fold = compiler::fold_constants(budget, 16, 0);
  const auto fold_flags = [&](compiler::Rewriter& rewriter, ValueId id) {
    const ir::Node& node = rewriter[id];
    const bool is_flag = node.operand(0) != absent && node.type.dtype == DType::boolean &&
                         rewriter[node.operands[0]].type.dtype == DType::boolean;
    return is_flag ? fold(rewriter, id) : absent;
  };
  compiler::Rewriter::sweep(program, {compiler::resolve_control, fold_flags, multiply_unrounded},
                            compiler::Rewriter::Infer::all);
}

}  // namespace

DecoderProgram read_decoder(const ModelFolder& folder) {
  const Graph loaded = load_onnx(folder.decoder);
  const detail::GraphState& graph = detail::GraphState::of(loaded);
  try {
    const std::vector<ValueInfo> inputs = loaded.inputs();
    if (std::ranges::count(inputs, folder.tokens, &ValueInfo::name) == 0) {
      reject("it is not a decoder: it has no input \"{}\", but {}", folder.tokens,
             quoted_list(inputs, [](const ValueInfo& each) { return each.name; }));
    }
    DecoderProgram decoder{extract_outputs(graph, folder.logits)};
    ir::Program& program = decoder.program;
    const auto all = graph.placeholders();
    std::map<ValueId, const detail::Placeholder*> placeholders;
    for (const detail::Placeholder& each : *all) placeholders[graph.find(each.key)] = &each;

    for (ValueId id = 0; id < program.size(); ++id) {
      ir::Node& node = program[id];
      // The names of sizes stay behind in the graph.
      for (Index& size : node.type.sizes) size = std::max(size, ir::unknown);
      if (!node.is<ir::Input>()) continue;
      const detail::Placeholder* const input = placeholders[node.as<ir::Input>()->index];
      if (input == nullptr) fail(ErrorCode::unsupported, "its logits depend on random numbers");
      const std::string& name = input->info.name;
      if (input->default_data) {
        node.op = ir::Constant{input->default_data};
        node.type = {node.type.dtype, input->default_sizes};
      } else if (name == "use_cache_branch" || name.ends_with("logits_to_keep")) {
        feed_one(program, id);
      } else {
        node.op = ir::Input{static_cast<int>(decoder.inputs.size())};
        decoder.inputs.push_back({name, role_of(folder, name, node.type)});
      }
    }
    simplify_decoder(program);

    for (ValueId id = 0; id < program.size(); ++id) {
      const auto is_active = [&](ValueId each) {
        return each != absent && decoder.is_activation[each];
      };
      decoder.is_activation.push_back(
          decoder.is(id, Role::tokens) || decoder.is(id, Role::past) ||
          (!program[id].is<ir::ShapeOf>() && std::ranges::any_of(program[id].operands, is_active)));
    }
    return decoder;
  } catch (const Error& error) {
    fail(error.code(), "cannot load {}: {}", platform::to_text(folder.decoder), error.what());
  }
}

bool is_matrix_product(const ir::Node& node) {
  using namespace compose;
  return node.is<ir::Matmul>() || composite_of<BlockMatmul>(node) != nullptr ||
         composite_of<IntegerMatmul>(node) != nullptr ||
         composite_of<QuantizedMatmul>(node) != nullptr;
}

}  // namespace headrace::generation
