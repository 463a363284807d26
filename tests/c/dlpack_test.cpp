// tests/python/test_c_api.py exchanges tensors with NumPy, whose layouts are DLPack's own.

#include "runtime/dlpack.hpp"

#include "c/fixture.hpp"

namespace headrace::test {
namespace {

using CDlpack = CTest;

struct Producer {
  float values[4] = {1, 2, 3, 4};
  std::int64_t size = 2, stride = 1;
  Calls calls;
  dlpack::Versioned managed{
      .manager = &calls,
      .deleter = [](dlpack::Versioned* self) { Calls::cleanup(self->manager); },
      .tensor = {values, dlpack::cpu, 0, 1, /*float*/ 2, 32, 1, &size, &stride, sizeof(float)}};

  DLManagedTensorVersioned* source() {
    return reinterpret_cast<DLManagedTensorVersioned*>(&managed);
  }
};

void* address_of(hr_tensor* tensor) {
  void* data = nullptr;
  std::size_t bytes = 0;
  EXPECT_OK(hr_tensor_data(tensor, &data, &bytes));
  return data;
}

TEST_F(CDlpack, DenseMemoryIsSharedUntilItsLastUserHasGone) {
  Producer producer;
  hr_tensor* const tensor = ask(hr_tensor_from_dlpack, producer.source(), nullptr);
  EXPECT_EQ(address_of(tensor), &producer.values[1]);
  EXPECT_EQ(ask(hr_tensor_dtype, tensor), HR_F32);
  hr_buffer* const memory = ask(hr_tensor_buffer, tensor);
  hr_release(tensor);
  EXPECT_EQ(producer.calls.cleanups, 0);
  const std::int64_t size = 1;
  hr_tensor* const part = ask(hr_tensor_wrap, memory, HR_F32, &size, 1);
  EXPECT_THAT(floats_in(part), ElementsAre(2));
  hr_release(memory);
  hr_release(part);
  EXPECT_TRUE(producer.calls.cleaned_up());
}

TEST_F(CDlpack, StridedOrReadOnlyMemoryIsCopiedAndGivenBackAtOnce) {
  Producer strided, read_only;
  strided.stride = 2;
  read_only.managed.flags = dlpack::Versioned::read_only;
  EXPECT_THAT(floats_in(make(hr_tensor_from_dlpack, strided.source(), stream)), ElementsAre(2, 4));
  EXPECT_NE(address_of(make(hr_tensor_from_dlpack, read_only.source(), stream)),
            &read_only.values[1]);
  EXPECT_EQ(strided.calls.cleanups + read_only.calls.cleanups, 2);
}

TEST_F(CDlpack, ATensorThatIsRefusedStaysTheCallers) {
  const auto refuses = [&](void (*spoil)(Producer&), hr_code code, std::string_view phrase) {
    Producer producer;
    spoil(producer);
    hr_tensor* tensor = nullptr;
    EXPECT_CODE(hr_tensor_from_dlpack(producer.source(), stream, &tensor), code, phrase);
    EXPECT_EQ(producer.calls.cleanups, 0);
  };
  refuses([](Producer& p) { p.managed.major = 2; }, HR_INVALID_ARGUMENT, "DLPack 1, got 2");
  refuses([](Producer& p) { p.managed.tensor.lanes = 4; }, HR_UNSUPPORTED, "4 lanes");
  refuses([](Producer& p) { p.managed.tensor.data = nullptr; }, HR_INVALID_ARGUMENT, "no data");
  refuses([](Producer& p) { p.managed.tensor.sizes = nullptr; }, HR_INVALID_ARGUMENT, "no sizes");
  refuses([](Producer& p) { p.size = -1; }, HR_INVALID_ARGUMENT, "-1");
  refuses([](Producer& p) { p.managed.tensor.device_type = dlpack::cuda; }, HR_INVALID_ARGUMENT,
          "a stream of that device, got cpu");
}

TEST_F(COnDevice, AResultGoesOutAndComesBackThroughDlpack) {
  hr_executable* const model = make(hr_graph_compile, doubler(), context, nullptr, nullptr);
  const hr_binding feed{.name = "x", .tensor = list_of({1, 2})};
  hr_future* const run = make(hr_executable_run_async, model, stream, &feed, 1, nullptr);
  hr_tensor* const result = make(hr_results_at, make(hr_run_results, run), 0);
  DLManagedTensorVersioned* const exported = ask(hr_tensor_to_dlpack, result);
  auto* const layout = reinterpret_cast<dlpack::Versioned*>(exported);
  if (layout->tensor.device_type == dlpack::opencl) {
    hr_tensor* refused = nullptr;
    EXPECT_CODE(hr_tensor_from_dlpack(exported, stream, &refused), HR_INVALID_ARGUMENT, "type 4");
    layout->deleter(layout);
    return;
  }
  EXPECT_THAT(floats_in(make(hr_tensor_from_dlpack, exported, stream)), ElementsAre(2, 4));
  DLManagedTensor* const older = ask(hr_tensor_to_unversioned_dlpack, result);
  EXPECT_THAT(floats_in(make(hr_tensor_from_unversioned_dlpack, older, stream)), ElementsAre(2, 4));
}

}  // namespace
}  // namespace headrace::test
