#include "c/fixture.hpp"
#include "headrace/headrace.hpp"

namespace headrace::test {
namespace {

using CRules = CTest;

template <class... Enum>
std::vector<int> numbers(Enum... members) {
  return {static_cast<int>(members)...};
}

TEST_F(CRules, TheNumbersOfEachEnumerationAreThoseOfCxx) {
  using enum DType;
  EXPECT_EQ(numbers(HR_BOOL, HR_I8, HR_I16, HR_I32, HR_I64, HR_U8, HR_U16, HR_U32, HR_U64, HR_F16,
                    HR_BF16, HR_F32, HR_F64),
            numbers(boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64));
  EXPECT_EQ(
      numbers(HR_PRECISION_FULL, HR_PRECISION_TF32, HR_PRECISION_F16, HR_PRECISION_BF16,
              HR_PRECISION_INT8),
      numbers(Precision::full, Precision::tf32, Precision::f16, Precision::bf16, Precision::int8));
  EXPECT_EQ(numbers(HR_DEVICE_CPU, HR_DEVICE_CUDA, HR_DEVICE_OPENCL, HR_DEVICE_METAL),
            numbers(DeviceKind::cpu, DeviceKind::cuda, DeviceKind::opencl, DeviceKind::metal));
  EXPECT_EQ(numbers(HR_WAIT_GREATER_EQUAL, HR_WAIT_EQUAL, HR_WAIT_BIT_AND, HR_WAIT_BIT_NOR),
            numbers(WaitCondition::greater_equal, WaitCondition::equal, WaitCondition::bit_and,
                    WaitCondition::bit_nor));
  EXPECT_EQ(numbers(HR_ARGUMENT_IN, HR_ARGUMENT_OUT, HR_ARGUMENT_IN_OUT),
            numbers(Access::in, Access::out, Access::in_out));
  EXPECT_EQ(numbers(HR_LOG_DEBUG, HR_LOG_INFO, HR_LOG_WARNING, HR_LOG_ERROR),
            numbers(LogLevel::debug, LogLevel::info, LogLevel::warning, LogLevel::error));
  EXPECT_EQ(numbers(HR_FORMAT_TEXT, HR_FORMAT_JSON, HR_FORMAT_CHROME_TRACE, HR_FORMAT_PROMETHEUS,
                    HR_FORMAT_HTML),
            numbers(ReportFormat::text, ReportFormat::json, ReportFormat::chrome_trace,
                    ReportFormat::prometheus, ReportFormat::html));

  std::string names;
  for (const hr_code code :
       {HR_OK, HR_INVALID_ARGUMENT, HR_NOT_FOUND, HR_UNSUPPORTED, HR_OUT_OF_MEMORY, HR_CANCELLED,
        HR_TIMEOUT, HR_PAUSED, HR_DEPENDENCY_FAILED, HR_DEADLOCK, HR_UNAVAILABLE, HR_DEVICE_LOST,
        HR_IO_ERROR, HR_BUILD_FAILED, HR_INTERNAL, HR_UNKNOWN}) {
    names += hr_code_name(code) + std::string(" ");
  }
  EXPECT_EQ(names,
            "ok invalid_argument not_found unsupported out_of_memory cancelled timeout paused "
            "dependency_failed deadlock unavailable device_lost io_error build_failed internal "
            "unknown ");
  EXPECT_STREQ(hr_code_name(-7), "unknown");
}

TEST_F(CRules, ANumberThatIsNoMemberOfItsEnumerationIsRefused) {
  hr_tensor* tensor = list_of({1});
  EXPECT_CODE(hr_tensor_empty(stream, 13, nullptr, 0, &tensor), HR_INVALID_ARGUMENT,
              "hr_tensor_empty: 13 is not an hr_dtype");
  EXPECT_EQ(tensor, nullptr);
  EXPECT_CODE(hr_status_create(-1, "odd"), HR_INVALID_ARGUMENT, "-1 is not an hr_code");
  EXPECT_CODE(hr_stream_synchronize(stream, -2, nullptr), HR_INVALID_ARGUMENT, "negative");
}

TEST_F(CRules, AHandleLivesUntilItsLastReferenceIsReleased) {
  hr_signal* const signal = ask(hr_signal_create, "counted");
  EXPECT_EQ(hr_retain(signal), HR_OK);
  EXPECT_EQ(hr_release(signal), HR_OK);
  EXPECT_EQ(ask(hr_signal_value, signal), 0);
  EXPECT_EQ(hr_release(signal), HR_OK);
  EXPECT_EQ(hr_release(signal), HR_INVALID_ARGUMENT);
  EXPECT_EQ(hr_retain(signal), HR_INVALID_ARGUMENT);
  EXPECT_EQ(hr_release(nullptr), HR_OK);
  EXPECT_EQ(hr_status_code(reinterpret_cast<hr_status*>(stream)), HR_INVALID_ARGUMENT);
}

TEST_F(CRules, AHandleMayBeReleasedWhileAnotherThreadUsesIt) {
  for (int round = 0; round < 100; ++round) {
    hr_stream* const shared = ask(hr_stream_create, context, nullptr);
    std::thread releaser([shared] { hr_release(shared); });
    hr_status* status = nullptr;
    while (status == nullptr) status = drain(shared);
    EXPECT_CODE(status, HR_INVALID_ARGUMENT, "released");
    releaser.join();
  }
}

TEST_F(CRules, AStructMayBeShorterOrLongerThanThisReleaseKnows) {
  auto shorter = sized<hr_stream_options>({.priority = -1, .name = "unread"});
  shorter.struct_size = offsetof(hr_stream_options, name);
  hr_stream* const urgent = make(hr_stream_create, context, &shorter);
  hr_stream_info info{.struct_size = offsetof(hr_stream_info, name), .name = "untouched"};
  EXPECT_OK(hr_stream_get_info(urgent, &info));
  EXPECT_EQ(info.priority, -1);
  EXPECT_STREQ(info.name, "untouched");
  EXPECT_STRNE(ask(hr_stream_get_info, urgent).name, "unread");

  struct Longer {
    hr_stream_options known;
    std::size_t later;
  };
  Longer longer{{.struct_size = sizeof(Longer), .name = "read"}, 0};
  EXPECT_STREQ(ask(hr_stream_get_info, make(hr_stream_create, context, &longer.known)).name,
               "read");
  longer.later = 1;
  hr_stream* refused = nullptr;
  EXPECT_CODE(hr_stream_create(context, &longer.known, &refused), HR_UNSUPPORTED, hr_version());
  for (const std::size_t size : {0, 12, 1 << 20}) {
    shorter.struct_size = size;
    EXPECT_CODE(hr_stream_create(context, &shorter, &refused), HR_INVALID_ARGUMENT, "struct_size");
  }
}

TEST_F(CRules, AnExceptionOfACallersFunctionBecomesAStatus) {
  const auto throwing = [](void*) -> hr_status* { throw std::logic_error("thrown in C++"); };
  EXPECT_OK(hr_stream_enqueue(stream, throwing, nullptr, nullptr, nullptr));
  EXPECT_CODE(drain(stream), HR_UNKNOWN, "thrown in C++");
}

TEST_F(CRules, TheLoggerGetsMessagesUntilItIsRemoved) {
  Calls calls;
  const auto logger = [](void* user, hr_log_level, const char* message) {
    if (mentions(message, {"auto"})) ++Calls::of(user).count;
  };
  EXPECT_OK(hr_set_logger(HR_LOG_INFO, logger, &calls, Calls::cleanup));
  make(hr_context_create, "auto", nullptr);
  EXPECT_OK(hr_set_logger(HR_LOG_INFO, nullptr, nullptr, nullptr));
  EXPECT_GT(calls.count, 0);
  EXPECT_TRUE(calls.cleaned_up());
}

}  // namespace
}  // namespace headrace::test
