#include "headrace/npy.hpp"
#include "headrace/onnx.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace headrace::test {
namespace {

TEST(DemoModel, ReadsDigitsOnTheDeviceUnderTest) {
  const Graph graph = load_onnx(HEADRACE_SOURCE_DIR "/demo/digits.onnx");
  const Tensor images = load_npy(HEADRACE_SOURCE_DIR "/demo/test_images.npy");
  const std::vector<double> labels = numbers(load_npy(HEADRACE_SOURCE_DIR "/demo/test_labels.npy"));
  const Executable classifier = graph.compile(Context(test_device()));
  const Executable plain = graph.compile(Context("cpu"), {.optimize = false});
  const std::size_t pixels = images.element_count() / labels.size();
  for (std::size_t digit = 0; digit < 6; ++digit) {
    const Feeds feeds{
        {"pixels",
         Tensor::from(images.span<std::uint8_t>().subspan(digit * pixels, pixels), {1, 1, 8, 8})}};
    const Tensor result = classifier.run(feeds).at("scores");
    EXPECT_TRUE(agrees(result, plain.run(feeds).at("scores"), 1e-4));
    const std::vector<double> scores = numbers(result);
    EXPECT_EQ(std::ranges::max_element(scores) - scores.begin(), labels[digit]);
  }
}

}  // namespace
}  // namespace headrace::test
