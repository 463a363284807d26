// The CUDA form of the emitted kernels, through the real NVRTC.

#include <gtest/gtest.h>

#include <cstdlib>
#include <regex>
#include <set>
#include <sstream>

#include "compiler/lower/lower.hpp"
#include "compiler/passes/pipeline.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "graph/graph_state.hpp"
#include "headrace/onnx.hpp"
#include "headrace/ops.hpp"
#include "kernels/gpu/dialect.hpp"

namespace headrace {
namespace {

namespace gpu = kernels::gpu;
constexpr int newest_cuda = 13;

std::string numbers_defined_in(const std::string& text) {
  const std::regex definition(R"(#define (\w+ (\d+|RESIDENT.*))\n)");
  std::string found;
  for (std::sregex_iterator each(text.begin(), text.end(), definition), end; each != end; ++each)
    found += each->str(1) + ", ";
  return found;
}

class Nvrtc : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const std::string compiler = driver::cuda::describe_compiler(newest_cuda);
    if (!compiler.starts_with("NVRTC")) GTEST_SKIP() << compiler;
  }

  /// Adds all the code of the graph's plan. Open sizes are 1 on the first axis, and else 128.
  void collect(const Graph& graph) {
    const detail::GraphState& state = detail::GraphState::of(graph);
    std::vector<ir::ValueId> roots;
    roots.reserve(state.outputs.size());
    for (const detail::NamedOutput& output : state.outputs) roots.push_back(output.id);
    ir::Program program = state.program.extract(roots);
    const auto device = compiler::gpu_target(target, 1);
    compiler::prepare_program(program, {}, *device);
    for (ir::Node& node : program.nodes) {
      for (std::size_t axis = 0; node.is<ir::Input>() && axis < node.type.sizes.size(); ++axis) {
        if (!ir::is_known(node.type.sizes[axis])) node.type.sizes[axis] = axis == 0 ? 1 : 128;
      }
    }
    compiler::specialize_program(program, {}, *device);
    for (const compiler::Launch& launch : compiler::lower(program, *device).launches) {
      collect(launch.kernel.gpu().emitted.get());
    }
  }

  void collect(const gpu::EmittedKernel* kernel) {
    ASSERT_NE(kernel, nullptr);
    for (const gpu::Step& step : kernel->steps) sources_.insert(step.source);
    sources_.insert(kernel->siblings.begin(), kernel->siblings.end());
    for (const gpu::Candidate& candidate : kernel->tuning.candidates) {
      for (const gpu::Step& step : candidate.emit().steps) sources_.insert(step.source);
    }
  }

  template <class Problem>
  void emit(const Problem& problem) {
    collect(gpu::make_kernel(problem, target).get());
  }

  // The sums of the largest tiles fill the registers that their threads may have, and with some
  // layouts on some GPUs a few more.
  static int allowed_spill(const gpu::Source& source) {
    const auto has = [&](const char* text) { return source.text.find(text) != std::string::npos; };
    const bool full =
        has("ROWS 128\n#define COLUMNS 128\n") || has("ROWS 256\n") || has("COLUMNS 256\n");
    return full && has("RESIDENT_KERNEL(") ? 64 : 0;
  }

  /// Gives the kernels' names. None may spill or keep an array outside its registers.
  std::set<std::string> compile_all() const {
    const std::regex frame(R"((\d+) bytes stack frame)");
    std::set<std::string> names;
    for (const gpu::Source* source : sources_) {
      const std::string log =
          driver::cuda::compile({source->name,
                                 gpu::spell(source->text, gpu::cuda_dialect).cuda,
                                 {"--ptxas-options=-v", "-w"},
                                 GetParam(),
                                 newest_cuda})
              .log;
      std::smatch bytes;
      EXPECT_TRUE(std::regex_search(log, bytes, frame) &&
                  std::stoi(bytes[1]) <= allowed_spill(*source))
          << log << numbers_defined_in(source->text);
      names.insert(source->name);
    }
    return names;
  }

  const gpu::EmitTarget target{.compute_units = 132,
                               .library_workspace = 32 << 20,
                               .shared_bytes = 48 << 10,
                               .tensor_cores = true,
                               .dynamic_shared_bytes = 227 << 10};

 private:
  std::set<const gpu::Source*> sources_;
};

TEST_P(Nvrtc, CompilesEveryFamilyWithoutSpills) {
  Graph graph;
  int count = 0;
  const auto input = [&](const Shape& shape, DType dtype = DType::f32) {
    return graph.placeholder("x" + std::to_string(++count), dtype, shape);
  };
  const Value rows = input({256, 256});
  const Value heads = input({2, 4, 100, 64});
  const Value image = input({2, 64, 28, 28});
  const Value places = input({256, 256}, DType::i64);
  const Value half = input({1000}, DType::f16);
  for (const Value& output :
       {tanh(rows) * sigmoid(rows) + exp(rows), cast(cast(half * half, DType::f64), DType::bf16),
        places / input({256}, DType::i64), gelu(matmul(rows, rows)), softmax(rows),
        layer_norm(rows), sum(rows), argmax(places, 1), cumulative_sum(rows, 1),
        attention(heads, heads, heads), convolution(image, input({64, 64, 3, 3})),
        convolution(image, input({64, 1, 3, 3}), {}, {.groups = 64}), max_pool(image, {3, 3}),
        argsort(half), log1p(expm1(asin(acos(atan(rows))))), asinh(acosh(atanh(sinh(cosh(rows))))),
        shift_left(shift_right(places, places), bitwise_xor(places, 1)),
        gather_elements(rows, places), scatter_elements(rows, places, rows, 0, ScatterMode::add)}) {
    graph.output("y" + std::to_string(++count), output);
  }
  collect(graph);
  emit(kernels::IotaProblem{9});
  emit(kernels::NonZeroProblem{{9, 9}, 4});
  for (const kernels::Index vocabulary : {50'000, 300'000})
    emit(kernels::TokenChoiceProblem{2, vocabulary});
  emit(kernels::SoftmaxProblem{DType::f64, 1 << 20, 1 << 20});
  emit(kernels::SortProblem{DType::f64, 1, 5000, 5000});
  emit(kernels::ElementwiseProblem{{99, 99}, {{DType::f32, {1, 99}}}, {}, {99, 1}});
  for (const auto& [depth, storage] : {std::pair{64, DType::f32}, {256, DType::f16}}) {
    const kernels::CachedAttentionProblem step{.rows = 2,
                                               .heads = 32,
                                               .key_heads = 4,
                                               .depth = depth,
                                               .rotated = depth,
                                               .storage = storage};
    emit(step);
  }
  EXPECT_EQ(compile_all(), (std::set<std::string>{"append_to_cache",
                                                  "cached_attention",
                                                  "join_attention",
                                                  "attention",
                                                  "choose_token",
                                                  "combine",
                                                  "compact",
                                                  "convolution",
                                                  "coordinate",
                                                  "destination",
                                                  "elementwise",
                                                  "epilogue",
                                                  "gather",
                                                  "iota",
                                                  "layer_norm",
                                                  "matmul",
                                                  "merge",
                                                  "pool",
                                                  "rank_tokens",
                                                  "reduce",
                                                  "scan",
                                                  "scatter",
                                                  "softmax",
                                                  "sort",
                                                  "strided_copy",
                                                  "transpose"}));
}

TEST_P(Nvrtc, CompilesTheKernelsOfTensorCoresWithoutSpills) {
  const kernels::Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const kernels::FilterProblem filter{
      DType::f32, 64, 256, 1, window, {DType::f16, WeightFormat::Layout::outputs_first}};
  emit(kernels::ConvolutionProblem{filter, {8, {14, 14}, {14, 14}}, {}, true});
  for (const DType weights : {DType::bf16, DType::f32}) {
    kernels::MatmulProblem product{DType::f32, {}, 64, 512, 64, {512, 1}, {1, 512}};
    product.format = {weights};
    product.rounded = true;
    emit(product);
    product.m = 1;
    emit(product);
  }
  for (const kernels::Index depth : {32, 64, 128}) {
    const kernels::AttentionProblem::Strides rows{0, 0, depth, 1};
    kernels::AttentionProblem decoding{1,    1,    1,    999,  depth, depth, 1,
                                       rows, rows, rows, rows, {},    false, DType::f16};
    emit(decoding);
    gpu::EmitTarget in_tf32 = target;
    in_tf32.precision = Precision::tf32;
    decoding.declared = DType::f32;
    collect(gpu::make_kernel(decoding, in_tf32).get());
  }
  EXPECT_EQ(compile_all(), (std::set<std::string>{"attention", "convolution", "elementwise",
                                                  "epilogue", "matmul"}));
}

TEST_P(Nvrtc, CompilesTheKernelsThatReadAndWriteMirrorsWithoutSpills) {
  const kernels::Mirrors mirrors{DType::f16, DType::f16, false};
  kernels::MatmulProblem product{DType::f32, {}, 4096, 384, 1536, {384, 1}, {1, 384}, {DType::f16}};
  product.epilogue = {true, false, Epilogue::Activation::gelu};
  product.rounded = true;
  product.mirrors = mirrors;
  emit(product);
  const kernels::Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const kernels::FilterProblem filter{
      DType::f32, 64, 256, 1, window, {DType::f16, WeightFormat::Layout::outputs_first}};
  const kernels::ConvolutionProblem layer{
      .filter = filter, .sizes = {8, {14, 14}, {14, 14}}, .rounded = true, .mirrors = mirrors};
  emit(layer);
  for (const kernels::Index depth : {32, 64, 128}) {
    const kernels::AttentionProblem::Strides rows{0, 0, depth, 1};
    const kernels::AttentionProblem attention{
        1, 1, 999, 999, depth, depth, 1, rows, rows, rows, rows, {}, false, DType::f16, mirrors};
    emit(attention);
  }
  for (const kernels::Index length : {384, 8192}) {
    const kernels::LayerNormProblem norm{DType::f32, 99, length, 0, true, {.result = DType::f16}};
    emit(norm);
  }
  EXPECT_EQ(compile_all(), (std::set<std::string>{"attention", "convolution", "epilogue",
                                                  "layer_norm", "matmul"}));
}

TEST_P(Nvrtc, CompilesTheKernelsOfBlocksWithoutSpills) {
  const WeightFormat nibbles{DType::f16, {}, {4, 32}}, bytes{DType::f32, {}, {8, 128, true}};
  kernels::BlockRowsProblem product{1, 8192, 2048, 8192, nibbles};
  emit(product);
  product.m = 4;
  emit(product);
  product.m = 1;
  product.format = bytes;
  product.gated = true;
  emit(product);
  emit(kernels::WidenBlocksProblem{8192, 2048, nibbles});
  EXPECT_EQ(compile_all(), (std::set<std::string>{"block_rows", "widen_blocks"}));
}

// `make test-models` lists the public models in HEADRACE_TEST_MODELS, with colons between them.
TEST_P(Nvrtc, CompilesTheKernelsOfModelsWithoutSpills) {
  const char* const listed = std::getenv("HEADRACE_TEST_MODELS");
  std::istringstream paths(listed != nullptr ? listed : HEADRACE_SOURCE_DIR "/demo/digits.onnx");
  for (std::string path; std::getline(paths, path, ':');) collect(load_onnx(path));
  EXPECT_TRUE(compile_all().contains("matmul"));
}

INSTANTIATE_TEST_SUITE_P(For, Nvrtc, testing::Values(80, 90, 120),
                         [](const auto& test) { return "sm_" + std::to_string(test.param); });

}  // namespace
}  // namespace headrace
