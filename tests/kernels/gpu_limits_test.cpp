#include <gtest/gtest.h>

#include <algorithm>

#include "kernels/filter_packing.hpp"
#include "kernels/gpu/scalar_code.hpp"
#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

TEST(GpuLimits, ATargetWithoutDoublesCanStillMoveThem) {
  const gpu::EmitTarget target{.dialect = &gpu::opencl_dialect, .doubles = false};
  ElementwiseProblem problem{{8}, {{DType::f64, {1}}}, {}, {1}};
  const gpu::KernelPointer copy = gpu::make_kernel(problem, target);
  ASSERT_NE(copy, nullptr);
  EXPECT_EQ(copy->steps[0].source->text.find("double"), std::string::npos);
  problem.instructions = {{ScalarOp::cast, DType::f32}};
  EXPECT_EQ(gpu::make_kernel(problem, target), nullptr);
  EXPECT_EQ(gpu::make_kernel(SoftmaxProblem{DType::f64}, target), nullptr);
  EXPECT_EQ(gpu::make_kernel(FilterProblem{DType::f64, 1, 1}, target), nullptr);
}

TEST(GpuLimits, AKindOfDeviceWithNoDialectIsAnError) {
  EXPECT_EQ(&gpu::dialect_of(DeviceKind::cuda), &gpu::cuda_dialect);
  EXPECT_EQ(&gpu::dialect_of(DeviceKind::opencl), &gpu::opencl_dialect);
  EXPECT_EQ(&gpu::dialect_of(DeviceKind::metal), &gpu::metal_dialect);
  EXPECT_THROW(gpu::dialect_of(DeviceKind::cpu), Error);
}

// Every compiler that the tests have gives C's answer, but Metal's need not.
TEST(GpuLimits, NoRemainderOfSignedIntegersUsesTheOperator) {
  for (const ScalarOp op : {ScalarOp::remainder, ScalarOp::modulo}) {
    const std::string code = gpu::scalar_expression(op, DType::i32, DType::i32, {"a", "b"});
    EXPECT_EQ(code.find('%'), std::string::npos) << code;
  }
}

// The count is read from the printed signature, which is what a device's compiler sees.
std::size_t parameter_count(const gpu::Source& source) {
  const std::size_t open = source.text.rfind("KERNEL " + source.name + "(");
  const std::string_view list =
      std::string_view(source.text).substr(open, source.text.find(") {", open) - open);
  return std::ranges::count(list, ',') + 1;
}

TEST(GpuLimits, NoKernelHasMoreThan31Arguments) {
  const Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const ImageSizes image{2, {14, 14}, {14, 14}};
  const Epilogue epilogue{true, true, Epilogue::Activation::gelu};
  const AttentionProblem::Strides rows{0, 0, 64, 1};
  const GatherProblem gather{DType::f32, DType::i64,          {3, 4, 5}, {0, 7, 1},
                             {1, 0, 3},  {{9, 40}, {2, 400}}, 20};
  for (const gpu::Dialect* dialect : {&gpu::cuda_dialect, &gpu::opencl_dialect}) {
    const gpu::EmitTarget target{.dialect = dialect,
                                 .compute_units = 132,
                                 .library_workspace = 1 << 20,
                                 .tensor_cores = dialect == &gpu::cuda_dialect};
    const auto check_steps = [](const std::vector<gpu::Step>& steps) {
      for (const gpu::Step& step : steps) {
        EXPECT_EQ(parameter_count(*step.source), step.buffers.size() + 1) << step.source->name;
        EXPECT_LE(parameter_count(*step.source), 31) << step.source->name;
      }
    };
    const auto check = [&](const auto& problem) {
      const gpu::KernelPointer kernel = gpu::make_kernel(problem, target);
      ASSERT_NE(kernel, nullptr);
      check_steps(kernel->steps);
      check_steps(kernel->lighter);
      for (const gpu::Candidate& candidate : kernel->tuning.candidates)
        check_steps(candidate.emit().steps);
    };
    ElementwiseProblem widest{{8},
                              std::vector<ElementwiseProblem::Input>(29, {DType::f32, {0}, true}),
                              {{ScalarOp::add, DType::f32, {0, 28}}},
                              {1}};
    check(widest);
    widest.inputs.push_back(widest.inputs.back());
    EXPECT_EQ(gpu::make_kernel(widest, target), nullptr);
    check(ElementwiseProblem{{99, 99}, {{DType::f32, {1, 99}}}, {}, {99, 1}});
    check(ReduceProblem{ReduceOp::arg_max, DType::f32, 1, 1 << 20, 1});
    check(SoftmaxProblem{DType::f32, 8, 999});
    check(LayerNormProblem{DType::f32, 8, 999});
    for (const Index m : {1, 64})
      check(MatmulProblem{DType::f32, {}, m, 512, 64, {512, 1}, {64, 1}, {}, epilogue, true});
    for (const Index groups : {1, 64}) {
      FilterProblem filter{DType::f32, 64, 64, groups, window};
      filter.format.layout = gpu_filter_layout(filter);
      check(filter);
      check(ConvolutionProblem{filter, image, epilogue, true});
    }
    check(PoolProblem{PoolProblem::Kind::average, DType::f32, 8, window, image});
    for (const Index queries : {1, 99})
      check(AttentionProblem{1, 1, queries, 999, 64, 64, 1, rows, rows, rows, rows, rows, true,
                             DType::f16});
    check(gather);
    check(ScatterProblem{gather});
    check(ScatterProblem{gather, ScalarOp::add});
    check(ScanProblem{DType::f32, 1, 1 << 20});
    check(SortProblem{DType::f32, 1, 5000, 5000});
    check(IotaProblem{9});
    check(NonZeroProblem{{9, 9}, 4});
  }
}

// No test can fill such a tensor quickly, but an axis of length 1 may have any stride.
TEST(GpuLimits, OffsetsThatMayPassTwoBillionAreComputedIn64Bits) {
  constexpr Index far = Index{1} << 33;
  const GatherProblem problem{DType::f32, DType::i64, {3}, {0}, {1}, {{1, far}}};
  const gpu::KernelPointer kernel = gpu::make_kernel(problem, gpu::EmitTarget());
  EXPECT_NE(kernel->steps[0].source->text.find("typedef i64 idx"), std::string::npos);
  const Array data(DType::f32, Values{7}), indices(DType::i64, Values{0, -1, 0}),
      output(DType::f32, 3);
  launch(problem, 1, {&data, &indices, &output});
  EXPECT_EQ(output.values(), Values(3, 7));

  const MatmulProblem product{DType::f32, {}, 1, 1, 1, {far, 1}, {1, 1}};
  const Array square(DType::f32, 1);
  launch(product, 1, {&data, &data, nullptr, nullptr, &square});
  EXPECT_EQ(square.values(), Values{49});
}

}  // namespace
}  // namespace headrace::kernels::test
