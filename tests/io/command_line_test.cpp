#include <nlohmann/json.hpp>
#include <set>

#include "../../cli/noise.hpp"
#include "headrace/npy.hpp"
#include "io/model_writer.hpp"
#include "io/tiny_decoder.hpp"
#include "platform/cores.hpp"
#include "support/regex.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class CommandLine : public ::testing::Test {
 protected:
  CommandLine() {
    folder.write("add.onnx", adder().bytes());
    save_npy(folder / "a b.npy", floats({1, 2}, {1, 2}));
  }

  static ModelWriter adder() {
    return ModelWriter()
        .input("a", DType::f32, {"batch", 2})
        .input("b", DType::f32, {"batch", 2})
        .node("Add", {"a", "b"}, {"sum"})
        .output("sum");
  }

  /// Runs a program in the folder, and gives its exit status.
  int run(const std::string& program, const std::string& arguments) {
    const int status = run_program(program, arguments, folder.path());
    out = folder.read("stdout");
    err = folder.read("stderr");
    return status;
  }
  int headrace(const std::string& arguments) { return run(HEADRACE_PROGRAM, arguments); }
  /// The same for a POSIX shell's command, with the program as `$H`.
  int shell(const std::string& command) {
    const test::ScopedVariable program("H", HEADRACE_PROGRAM);
    folder.write("script", command);
    return run("sh", "script");
  }

  std::set<std::string> outputs() const {
    std::set<std::string> names;
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator(folder / "out", missing))
      names.insert(text_of(entry.path().filename()));
    return names;
  }

  ScratchFolder folder;
  std::string out, err;
  const std::string both = " --input 'a=a b.npy' --input 'b=a b.npy' --output-dir out";
};

TEST_F(CommandLine, DemoClassifiesHeldOutDigits) {
  EXPECT_EQ(headrace("demo"), 0) << err;
  EXPECT_THAT(out, ContainsRegex(R"(accuracy +9[89]\.[0-9]% \([0-9]+ of 540\))"));
  EXPECT_THAT(out, ContainsRegex("throughput +[0-9]+ digits/s.*latency +median"));
  EXPECT_THAT(out, ContainsRegex("urgent, beside the batches +[0-9].*a batch of [0-9]+"));
  EXPECT_THAT(out, ContainsRegex("stream +urgent +[0-9]+ +0 +0 +0 "));
  EXPECT_THAT(out, ContainsRegex("stream +bulk +[0-9]+ +0 +0 +0 "));
  EXPECT_THAT(err, IsEmpty()) << "no progress bar, since this is not a terminal";
}

TEST_F(CommandLine, DemoEndsWithTheMonitorsSummaryAndItsReport) {
  const test::ScopedVariable cache("HEADRACE_CACHE_DIR", "new/кэш");
  EXPECT_EQ(headrace("demo"), 0) << err;
  EXPECT_THAT(out, ContainsRegex("critical path.*Report: (/|[A-Z]:).*new.кэш.demo-report.html\n$"));
  EXPECT_THAT(folder.read("new/кэш/demo-report.html"), HasSubstr("one digit"));
  const test::ScopedVariable no_folder("HEADRACE_CACHE_DIR", "add.onnx");
  EXPECT_EQ(headrace("demo"), 0);
  EXPECT_THAT(err, HasSubstr("--report"));
}

TEST_F(CommandLine, ProfileOnTheChosenDeviceNamesEventsByNode) {
  EXPECT_EQ(headrace("profile '" HEADRACE_SOURCE_DIR
                     "/demo/digits.onnx' --seconds 0 --trace t.json --report r.html --device " +
                     test_device()),
            0)
      << err;
  EXPECT_THAT(out, ContainsRegex("1 run\n.*GFLOP/s.*Conv.*t.json.*r.html"));
  const nlohmann::json trace = nlohmann::json::parse(folder.read("t.json"));
  int convolutions = 0;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.value("cat", "") != "Conv") continue;
    ++convolutions;
    EXPECT_EQ(event["ph"], "X");
    EXPECT_GT(event["args"]["flops"], 0);
    EXPECT_THAT(folder.read("r.html"), HasSubstr(event["name"].dump()));
  }
  EXPECT_GT(convolutions, 0);
}

TEST_F(CommandLine, ProfileDoesNotBlameTheModelForItsOwnWaiting) {
  EXPECT_EQ(headrace("profile add.onnx --seconds 0.05 --json --device cpu"), 0) << err;
  EXPECT_THAT(out, HasSubstr("findings"));
  EXPECT_THAT(out, ::testing::Not(HasSubstr("synchronization")));
}

TEST_F(CommandLine, ProfileTakesAListOfDevices) {
  const std::string core = "cpu@" + std::to_string(platform::allowed_cores().front());
  EXPECT_EQ(headrace("profile add.onnx --seconds 0 --json --device cpu," + core), 0) << err;
  EXPECT_EQ(nlohmann::json::parse(out).at("devices").at(1).at("device"), core);
}

TEST_F(CommandLine, ProfileWritesToAPipe) {
  if (on_windows) GTEST_SKIP() << "it needs a POSIX shell";
  // If the program fails or replaces the pipe, the reader would wait for good.
  EXPECT_EQ(shell("mkfifo pipe; cat pipe & if \"$H\" profile add.onnx --seconds 0 --trace pipe "
                  ">summary && test -p pipe; then wait; else kill $!; exit 1; fi"),
            0);
  EXPECT_THAT(out, HasSubstr("traceEvents"));
}

TEST_F(CommandLine, ProfileRefusesABadPathOrDeviceBeforeItRuns) {
  EXPECT_EQ(headrace("profile add.onnx --report missing/r.html"), 1);
  EXPECT_THAT(err, HasSubstr("cannot write missing/r.html"));
  EXPECT_THAT(out, IsEmpty());
  EXPECT_EQ(headrace("profile add.onnx --device cpu,tpu:0"), 1);
  EXPECT_THAT(err, HasSubstr("tpu:0"));
}

TEST_F(CommandLine, ListsDevicesAsTextAndAsJson) {
  EXPECT_EQ(headrace("devices"), 0);
  EXPECT_THAT(out, HasSubstr("  cpu  "));
  EXPECT_EQ(headrace("devices --json"), 0);
  EXPECT_EQ(nlohmann::json::parse(out).at(0).at("id"), "cpu");
}

TEST_F(CommandLine, HelpsAndRefusesMisuse) {
  EXPECT_EQ(headrace("bench --help"), 0);
  EXPECT_THAT(out, HasSubstr("--shape input_ids=1x128"));
  for (const char* arguments : {"", "fly", "run", "run add.onnx -o ''",
                                "bench add.onnx --streams 0", "demo --threads -1"}) {
    EXPECT_EQ(headrace(arguments), 2) << arguments;
    EXPECT_THAT(err, Not(IsEmpty()));
  }
}

TEST_F(CommandLine, InspectsAModelAndListsWhatIsUnsupported) {
  EXPECT_EQ(headrace("inspect add.onnx"), 0);
  EXPECT_THAT(out, ContainsRegex(R"(a +f32 \[batch,2\].*sum +f32.*Add +1)"));
  folder.write("odd.onnx", adder().node("Novel", {"sum"}, {"\x1b[2J\n\xff"}).bytes());
  EXPECT_EQ(headrace("inspect odd.onnx"), 1);
  EXPECT_THAT(out, HasSubstr(R"(the operator Novel, at "\x1b[2J\x0a\xff")"));
}

TEST_F(CommandLine, InspectsStringsAndMetadataButWritesNoCodesForStrings) {
  ModelWriter model;
  model.input_of_type("a", 8, {2}).node("Identity", {"a"}, {"b"}).output("b");
  folder.write("text.onnx", model.property("licence", "MIT").bytes());
  EXPECT_EQ(headrace("inspect text.onnx"), 0) << err;
  EXPECT_THAT(out, ContainsRegex(R"(licence +MIT.*a +tensor\(string\) \[2\])"));
  EXPECT_EQ(headrace("run text.onnx"), 1);
  EXPECT_THAT(err, HasSubstr("reads and writes only numbers"));
}

TEST_F(CommandLine, WorksOnTheChosenDeviceAndShowsItsPlan) {
  const std::string device = " --device " + test_device();
  EXPECT_EQ(headrace("inspect add.onnx --plan --shape a=3x2" + device), 0) << err;
  EXPECT_THAT(out, ContainsRegex("On " + test_device() + ".*: 1 launches.*elementwise +Add"));
  EXPECT_EQ(out.find("None of them fall back") != std::string::npos, !on_cpu());
  EXPECT_EQ(headrace("run add.onnx --precision tf32" + both + device), 0) << err;
  EXPECT_TRUE(holds(load_npy(folder / "out/sum.npy"), {1, 2}, {2, 4}));
  EXPECT_EQ(headrace("run add.onnx --precision half" + both), 2);
}

TEST_F(CommandLine, InspectPrintsTheProgramAfterAPass) {
  EXPECT_EQ(headrace("inspect add.onnx --plan --shape a=3x2 --dump specialize"), 0) << err;
  EXPECT_THAT(out, ContainsRegex(R"(After specialize.*= add\(%0, %1\) : f32\[3,2\]  # Add)"));
  EXPECT_THAT(out, Not(HasSubstr("After build")));
  EXPECT_EQ(headrace("inspect add.onnx --plan --dump all"), 0) << err;
  EXPECT_THAT(out, ContainsRegex("After build.*After pack.*After epilogues"));
  EXPECT_EQ(headrace("inspect add.onnx --plan --dump folding"), 1);
  EXPECT_THAT(err, ContainsRegex("no pass \"folding\" has run; give build, .*fold, "));
}

TEST_F(CommandLine, RunWritesEachOutput) {
  EXPECT_EQ(headrace("run add.onnx" + both), 0) << err;
  EXPECT_THAT(outputs(), ElementsAre("sum.npy"));
  EXPECT_TRUE(holds(load_npy(folder / "out/sum.npy"), {1, 2}, {2, 4}));
  EXPECT_EQ(headrace("run -i 'a=a b.npy' -i b=out/sum.npy add.onnx --no-optimize"), 0) << err;
  EXPECT_THAT(out, ContainsRegex(R"(sum +f32 \[1,2\] +3 6)"));
}

TEST_F(CommandLine, TakesAndPrintsPathsInAnyScript) {
  folder.write("модель 🌊.onnx", adder().node("Neg", {"a"}, {"和:0"}).output("和:0").bytes());
  save_npy(folder / "入力.npy", floats({1, 2}, {1, 2}));
  EXPECT_EQ(headrace("run 'модель 🌊.onnx' -i a=入力.npy -i b=入力.npy -o έξοδος"), 0) << err;
  const std::string name = on_windows ? "和_0.npy" : "和:0.npy";
  EXPECT_TRUE(holds(load_npy(folder / ("έξοδος/" + name)), {1, 2}, {-1, -2}));
  EXPECT_THAT(out, ContainsRegex("έξοδος." + name));
  EXPECT_THAT(out, Not(HasSubstr("\r")));
  EXPECT_EQ(headrace("profile 'модель 🌊.onnx' --seconds 0 --trace след.json"), 0) << err;
  EXPECT_THAT(folder.read("след.json"), HasSubstr("traceEvents"));
  EXPECT_EQ(headrace("inspect لا.onnx"), 1);
  EXPECT_THAT(err, HasSubstr("cannot open لا.onnx: No such file"));
}

TEST_F(CommandLine, WritesTheTraceThatTheEnvironmentAsksForAtExit) {
  const test::ScopedVariable trace("HEADRACE_TRACE", "軌跡.json");
  EXPECT_EQ(headrace("run add.onnx --device cpu" + both), 0) << err;
  EXPECT_THAT(folder.read("軌跡.json"), HasSubstr("Add"));
}

TEST_F(CommandLine, RunOverridesAnInitializerThatTheFileNames) {
  folder.write("default.onnx", adder().weight("b", floats({10, 10}, {1, 2})).bytes());
  save_npz(folder / "both.npz", {{"a", floats({1, 2}, {1, 2})}, {"b", floats({5, 5}, {1, 2})}});
  EXPECT_EQ(headrace("run default.onnx --input 'a b.npy'"), 0) << err;
  EXPECT_THAT(out, HasSubstr("11 12"));
  EXPECT_EQ(headrace("run default.onnx --input both.npz"), 0) << err;
  EXPECT_THAT(out, HasSubstr("6 7"));
}

TEST_F(CommandLine, RunReadsNoArrayOfTheWrongShapeAndNoneThatItDoesNotNeed) {
  save_npz(
      folder / "all.npz",
      {{"a", floats({1, 2}, {1, 2})}, {"b", floats({5, 5}, {1, 2})}, {"large", noise({100'000})}});
  save_npz(folder / "large.npz", {{"large", noise({100'000})}});
  // Reading the large array to its end would find this damage.
  for (const char* const name : {"all.npz", "large.npz"}) {
    std::string bytes = folder.read(name);
    bytes[bytes.size() / 2] ^= 1;
    folder.write(name, bytes);
  }
  EXPECT_EQ(headrace("run add.onnx --input all.npz"), 0) << err;
  EXPECT_EQ(headrace("run add.onnx --input a=large.npz"), 1);
  EXPECT_THAT(err, HasSubstr(R"(input "a" has the wrong shape)"));
}

TEST_F(CommandLine, RunKeepsOutputsInsideTheFolderAndApart) {
  ModelWriter model = adder();
  for (const char* name : {"../up", "x/y", "x_y", "Sum", ".."})
    model.node("Neg", {"a"}, {name}).output(name);
  folder.write("names.onnx", model.bytes());
  EXPECT_EQ(headrace("run names.onnx" + both), 0) << err;
  EXPECT_THAT(outputs(),
              ElementsAre("Sum-2.npy", "_..npy", "_._up.npy", "sum.npy", "x_y-2.npy", "x_y.npy"));
}

TEST_F(CommandLine, RunNamesTheCauseOfBadInputAndWritesNothing) {
  folder.write("cut.onnx", adder().bytes().substr(0, 40));
  folder.write("cut.npy", folder.read("a b.npy").substr(0, 130));
  save_npy(folder / "whole.npy", longs({1, (1 << 24) + 1}, {1, 2}));
  save_npy(folder / "wide.npy", floats({1, 2, 3}, {1, 3}));
  const std::string with_a = "add.onnx --output-dir out --input 'a=a b.npy' ";
  const std::pair<std::string, std::string> cases[] = {
      {"gone.onnx" + both, "cannot open gone.onnx: No such file"},
      {"cut.onnx" + both, "cannot load cut.onnx: it is truncated"},
      {"whole.npy" + both, "it is not an ONNX model, but a NumPy array"},
      {"add.onnx --device abacus" + both, "abacus"},
      {with_a, R"(input "b" is not fed)"},
      {with_a + "--input c=wide.npy",
       R"("c" is not an input of the model, whose inputs are: "a", "b")"},
      {with_a + "--input wide.npy", "write NAME=wide.npy"},
      {with_a + "--input a=wide.npy", "given twice"},
      {with_a + "--input b=whole.npy", R"(input "b" is f32, but whole.npy holds i64: element 1)"},
      {with_a + "--input b=wide.npy",
       R"(input "b" has the wrong shape: expected [batch,2], got [1,3])"},
      {with_a + "--input b=cut.npy", "cannot read cut.npy: it is truncated"},
      {with_a + "--input b=add.onnx", "it is not a tensor, but an ONNX model"},
  };
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(headrace("run " + arguments), 1) << arguments;
    EXPECT_THAT(err, HasSubstr(message));
    EXPECT_THAT(out, IsEmpty());
    EXPECT_THAT(outputs(), IsEmpty());
  }
}

TEST_F(CommandLine, RunLeavesNoOutputIfALaterOneCannotBeWritten) {
  if (on_windows) GTEST_SKIP() << "it needs a POSIX shell";
  folder.write(
      "two.onnx",
      adder().weight("large", Tensor::zeros(DType::f32, {100'000})).output("large").bytes());
  EXPECT_EQ(shell("ulimit -f 64; \"$H\" run two.onnx" + both), 1);
  EXPECT_THAT(err, HasSubstr("File too large"));
  EXPECT_THAT(outputs(), IsEmpty());
}

TEST_F(CommandLine, BenchGeneratesInputsAndCarriesNamedSizesOver) {
  EXPECT_EQ(headrace("bench add.onnx --shape a=5x2 --streams 2 --seconds 0.05 --json"), 0) << err;
  const auto report = nlohmann::json::parse(out);
  EXPECT_EQ(report.at("inputs").at("b").at("shape"), nlohmann::json::parse("[5,2]"));
  EXPECT_GE(report.at("runs"), 2);
  EXPECT_GT(report.at("latency_ms").at("p50"), 0);

  EXPECT_EQ(headrace("bench add.onnx --seconds 0"), 0);
  EXPECT_THAT(err, HasSubstr(R"(input "a" is [batch,2]; using [1,2])"));
  EXPECT_EQ(headrace("bench add.onnx --shape a=5by2"), 1);
  EXPECT_THAT(err, HasSubstr("is not a shape"));
}

TEST(GeneratedInputs, FollowTheSeed) {
  const auto from = [](std::uint64_t seed) {
    std::mt19937_64 generator(seed);
    return numbers(cli::noise(DType::f32, {4}, generator));
  };
  EXPECT_EQ(from(1), from(1));
  EXPECT_NE(from(1), from(2));
}

TEST_F(CommandLine, BenchSharesRequestsOverAListOfDevices) {
  const std::string core = "cpu@" + std::to_string(platform::allowed_cores().front());
  const std::string command = "bench add.onnx --seconds 0.05 --device cpu," + core;
  EXPECT_EQ(headrace(command + " --json"), 0) << err;
  const auto report = nlohmann::json::parse(out);
  const auto& devices = report.at("devices");
  EXPECT_EQ(report.at("device"), "cpu," + core);
  EXPECT_EQ(devices.at(1).at("device"), core);
  EXPECT_EQ(devices[0].at("runs").get<int>() + devices[1].at("runs").get<int>(), report.at("runs"));

  EXPECT_EQ(headrace(command), 0) << err;
  EXPECT_THAT(out, ContainsRegex("device +" + core + " .*1 thread.*share +[0-9.]+% on " + core));
}

TEST_F(CommandLine, TakesSetsOfCoresAndRefusesBadLists) {
  const std::string core = std::to_string(platform::allowed_cores().front());
  EXPECT_EQ(headrace("run add.onnx --device cpu@" + core + '-' + core + both), 0) << err;
  const std::vector<std::pair<std::string, std::string>> refusals{
      {"cpu@", "not a set of cores"},    {"cpu@3-1", "not a set of cores"},
      {"cpu@0+", "not a set of cores"},  {"cpu@0-99999999", "not a set of cores"},
      {"cpu@65000", "may use only"},     {"cpu@" + core + '+' + core, "core " + core + " twice"},
      {"cuda:0@1", "only cpu"},          {"cpu,", "name is missing"},
      {"cpu,cpu", "cpu is named twice"}, {"auto,cpu", "auto cannot"}};
  for (const auto& [device, reason] : refusals) {
    EXPECT_EQ(headrace("bench add.onnx --device " + device), 1) << device;
    EXPECT_THAT(err, HasSubstr(reason));
  }
  EXPECT_EQ(headrace("run add.onnx --device cpu,cpu@" + core + both), 1);
  EXPECT_THAT(err, HasSubstr("takes one device"));
}

TEST_F(CommandLine, ShowsProgressAtATerminal) {
  if (on_windows || shell("script --version") != 0)
    GTEST_SKIP() << "util-linux's `script` is needed to make a terminal";
  EXPECT_EQ(
      shell(R"(TERM=xterm script -qec '"$H" bench add.onnx --seconds 1.5' /dev/null </dev/null)"),
      0);
  EXPECT_THAT(out, ContainsRegex(R"(Measuring \[=+ *\] +[0-9]+%)"));
}

TEST_F(CommandLine, BenchGivesTheRatesOfALanguageModelsFolder) {
  const TinyDecoder files(folder);
  ASSERT_EQ(headrace("bench . --seconds 0 --device cpu"), 0) << err;
  EXPECT_THAT(out, ContainsRegex("prompt +[0-9.]+ tokens/s .128 tokens"));
  EXPECT_THAT(out, ContainsRegex("decode +[0-9.]+ tokens/s .64 tokens"));
  EXPECT_THAT(out, HasSubstr("time to first token"));

  ASSERT_EQ(headrace("bench model.onnx --prompt 9 --tokens 2 --streams 3 --cache-type f16 "
                     "--seconds 0 --device cpu --json"),
            0)
      << err;
  const auto json = nlohmann::json::parse(out);
  EXPECT_EQ(json["sequences"], 3);
  EXPECT_EQ(json["prompt_tokens"], 9);
  EXPECT_GT(json["decoded_tokens_per_second"], 0);
  EXPECT_GT(json["time_to_first_token_ms"], 0);

  EXPECT_EQ(headrace("bench . --prompt 290 --device cpu"), 1);
  EXPECT_THAT(err, HasSubstr("need 355 tokens, but the model's context length is 300"));
}

}  // namespace
}  // namespace headrace::test
