#include <gtest/gtest.h>

#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

TEST(GpuLimits, ATargetWithoutDoublesCanStillMoveThem) {
  const gpu::EmitTarget target{.dialect = gpu::Dialect::opencl, .doubles = false};
  ElementwiseProblem problem{{8}, {{DType::f64, {1}}}, {}, {1}};
  const gpu::KernelPointer copy = gpu::make_kernel(problem, target);
  ASSERT_NE(copy, nullptr);
  EXPECT_EQ(copy->steps[0].source->text.find("double"), std::string::npos);
  problem.instructions = {{ScalarOp::cast, DType::f32}};
  EXPECT_EQ(gpu::make_kernel(problem, target), nullptr);
  EXPECT_EQ(gpu::make_kernel(SoftmaxProblem{DType::f64}, target), nullptr);
  EXPECT_EQ(gpu::make_kernel(FilterProblem{DType::f64, 1, 1}, target), nullptr);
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
