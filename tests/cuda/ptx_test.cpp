// The inline PTX that kernels hold. A GPU confirms the layouts here, and the stand-in must agree.

#ifdef HEADRACE_WITH_CUDA

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "cuda/fixture.hpp"
#include "driver/cuda/nvrtc.hpp"

namespace headrace::test {
namespace {

/// `body` sees the words `in` and `out`, and its thread's place `t` in the grid.
std::string ptx_source(const std::string& body) {
  return "extern \"C\" __global__ void __launch_bounds__(256, 2)\n"
         "ptx(const unsigned* in, unsigned* out) {\n"
         "const unsigned t = blockIdx.x * blockDim.x + threadIdx.x, lane = t % 32;\n" +
         body + "}";
}

Words run_ptx(const Stream& stream, const std::string& body, const LaunchShape& shape,
              const Words& words, std::size_t results) {
  const Buffer given = stream.allocate(4 * words.size());
  const Buffer made = stream.allocate(4 * results);
  stream.upload(given, words);
  stream.launch(Kernel("ptx", {.cuda = ptx_source(body)}), shape, {in(given), out(made)});
  return stream.download<std::uint32_t>(made).get();
}

std::uint32_t word_of(float value) { return std::bit_cast<std::uint32_t>(value); }

TEST_F(Cuda, PtxWidensEveryHalfAndRoundsToTheNearestEven) {
  const std::string body = R"(
      float wide;
      unsigned short bits = t;
      asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
      out[4 * t] = __float_as_uint(wide);
      // Just under, on and just over the tie with the next one. Not asm("this").
      for (int step = 0; step < 3; ++step) {
        unsigned short* const p = &bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(*p) : "f"(__uint_as_float(in[t] + step - 1)));
        out[4 * t + 1 + step] = bits;
      })";
  const auto half = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(bits)));
  };
  Words ties;
  for (unsigned bits = 0; bits < 65536; ++bits) {
    const float next =
        (bits & 0x7fff) == 0x7bff ? std::copysign(0x1p16F, half(bits)) : half(bits + 1);
    ties.push_back(word_of((half(bits) + next) / 2));
  }
  const Words got = run_ptx(*stream, body, {.grid = {256}, .block = {256}}, ties, 4 * ties.size());
  for (unsigned bits = 0; bits < 65536; ++bits) {
    const Words four(got.begin() + 4 * bits, got.begin() + 4 * bits + 4);
    if (std::isfinite(half(bits))) {
      ASSERT_EQ(four, (Words{word_of(half(bits)), bits, bits + bits % 2, bits + 1}));
    } else if (std::isinf(half(bits))) {
      ASSERT_EQ(four[0], word_of(half(bits)));
    } else {
      ASSERT_TRUE(std::isnan(std::bit_cast<float>(four[0])) && std::isnan(half(four[2]))) << bits;
    }
  }
}

TEST_F(Cuda, PtxPacksTheFirstFloatHighAndRoundsTf32TiesAway) {
  if (is_before_sm_80(*context)) GTEST_SKIP() << "these instructions need sm_80";
  const std::string body = R"(
      const float high = __uint_as_float(in[2 * t]), low = __uint_as_float(in[2 * t + 1]);
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(out[3 * t]) : "f"(high), "f"(low));
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(out[3 * t + 1]) : "f"(high), "f"(low));
      unsigned word;
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(high));
      out[3 * t + 2] = word & 0xffffe000;)";
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Words pairs = {word_of(1 + 0x1p-11F), word_of(-2),        word_of(-1 - 0x1p-8F),
                       word_of(1 + 0x3p-8F),  word_of(-infinity), word_of(0x1p20F)};
  EXPECT_EQ(run_ptx(*stream, body, {.block = {3}}, pairs, 9),
            (Words{0x3c00c000, 0x3f80c000, 0x3f802000,  //
                   0xbc043c0c, 0xbf803f82, 0xbf808000,  //
                   0xfc007c00, 0xff804980, 0xff800000}));
}

TEST_F(Cuda, PtxLoadsFourMatricesFromTheRowsThatLanesName) {
  if (is_before_sm_80(*context)) GTEST_SKIP() << "these instructions need sm_80";
  // Each element is its own index. Lane n names row 31 - n, in static and then in dynamic memory.
  const std::string body = R"(
      __shared__ __align__(16) unsigned short fixed[256];
      extern __shared__ __align__(16) unsigned short sized[];
      for (int at = lane; at < 256; at += 32) fixed[at] = sized[at] = at;
      __syncwarp();
      unsigned* to = out + 8 * t;
      unsigned address = (unsigned)__cvta_generic_to_shared(fixed) + 16 * (31 - lane);
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
      address = (unsigned)__cvta_generic_to_shared(sized + 8 * (31 - lane));
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 "
                   "{%0, %1, %2, %3}, [%4];"
                   : "=r"(to[4]), "=r"(to[5]), "=r"(to[6]), "=r"(to[7]) : "r"(address));)";
  const auto element = [](unsigned matrix, unsigned row, unsigned column) {
    return 8 * (31 - 8 * matrix - row) + column;
  };
  Words expected;
  for (unsigned lane = 0; lane < 32; ++lane) {
    const unsigned group = lane / 4, pair = lane % 4 * 2;
    for (unsigned matrix = 0; matrix < 4; ++matrix) {
      expected.push_back(element(matrix, group, pair) | element(matrix, group, pair + 1) << 16);
    }
    for (unsigned matrix = 0; matrix < 4; ++matrix) {
      expected.push_back(element(matrix, pair, group) | element(matrix, pair + 1, group) << 16);
    }
  }
  EXPECT_EQ(run_ptx(*stream, body, {.block = {32}, .shared_bytes = 512}, {0}, 256), expected);
}

/// Each warp has 256 words of its own: `a` as 16 rows of 8, and then `b` as 8 columns of 8.
std::string mma_body(const std::string& variant) {
  return R"(
      const unsigned* const own = in + t / 32 * 256 + lane / 4 * 8 + lane % 4;
      const unsigned a[4] = {own[0], own[64], own[4], own[68]}, b[2] = {own[128], own[132]};
      const unsigned first = t / 32 * 128 + lane / 4 * 8 + lane % 4 * 2;
      const unsigned places[4] = {first, first + 1, first + 64, first + 65};
      float c[4];
      for (int at = 0; at < 4; ++at) c[at] = places[at];
      asm("mma.sync.aligned.)" +
         variant + R"( "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
      for (int at = 0; at < 4; ++at) out[places[at]] = __float_as_uint(c[at]);)";
}

/// With small integers, whose sums are exact.
template <class T>
void expect_mma(const Stream& stream, const std::string& variant) {
  constexpr std::size_t warps = 4, depth = 32 / sizeof(T);
  std::vector<T> factors;
  std::minstd_rand random;
  while (factors.size() < warps * 32 * depth) factors.emplace_back(random() % 31 - 15.0);
  Words words(warps * 256), expected;
  std::memcpy(words.data(), factors.data(), 4 * words.size());
  for (std::size_t place = 0; place < warps * 128; ++place) {
    const T* const own = &factors[place / 128 * 32 * depth];
    auto sum = static_cast<float>(place);
    for (std::size_t k = 0; k < depth; ++k) {
      sum += static_cast<float>(own[place % 128 / 8 * depth + k]) *
             static_cast<float>(own[(16 + place % 8) * depth + k]);
    }
    expected.push_back(word_of(sum));
  }
  EXPECT_EQ(run_ptx(stream, mma_body(variant), {.grid = {2}, .block = {64}}, words, warps * 128),
            expected)
      << variant;
}

TEST_F(Cuda, PtxMultipliesTilesOfEachType) {
  if (is_before_sm_80(*context)) GTEST_SKIP() << "these instructions need sm_80";
  expect_mma<Float16>(*stream, "m16n8k16.row.col.f32.f16.f16.f32");
  expect_mma<BFloat16>(*stream, "m16n8k16.row.col.f32.bf16.bf16.f32");
  expect_mma<float>(*stream, "m16n8k8.row.col.f32.tf32.tf32.f32");
}

TEST_F(Cuda, PtxRaisesTwoToAPowerAndFlushesASubnormalResult) {
  const Words got = run_ptx(*stream, R"(
      float power;
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__uint_as_float(in[t])));
      out[t] = __float_as_uint(power);)",
                            {.block = {3}}, {word_of(3.5F), word_of(-130), word_of(-HUGE_VALF)}, 3);
  EXPECT_NEAR(std::bit_cast<float>(got[0]), std::exp2(3.5), 1e-5);
  EXPECT_EQ(Words(got.begin() + 1, got.end()), (Words{0, 0}));
}

TEST_F(Cuda, PtxCopiesToSharedMemoryInGroupsAndFillsWithZeros) {
  if (is_before_sm_80(*context)) GTEST_SKIP() << "these instructions need sm_80";
  const std::string body = R"(
      extern __shared__ unsigned __align__(16) kept[];
      for (unsigned group = 0; group < 2; ++group) {
        const unsigned to = (unsigned)__cvta_generic_to_shared(kept + 4 * group), bytes = 16 - 16 * group;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(in), "r"(bytes) : "memory");
        asm volatile("cp.async.commit_group;" ::: "memory");
      }
      asm volatile("cp.async.wait_group %0;" :: "n"(1) : "memory");
      for (int word = 0; word < 4; ++word) out[word] = kept[word];
      asm volatile("cp.async.wait_group %0;" :: "n"(0) : "memory");
      for (int word = 4; word < 8; ++word) out[word] = kept[word];)";
  EXPECT_EQ(run_ptx(*stream, body, {.shared_bytes = 32}, {1, 2, 3, 4}, 8),
            (Words{1, 2, 3, 4, 0, 0, 0, 0}));
}

void compile_ptx(const std::string& source, int architecture) {
  driver::cuda::compile(
      {.name = "ptx", .source = source, .architecture = architecture, .driver_major = 13});
}

TEST_F(CudaOnStandIn, PtxThatIsUnknownMistypedOrTooNewDoesNotCompile) {
  const auto compile = [](const std::string& body) { compile_ptx(ptx_source(body), 75); };
  EXPECT_FAILS(compile(R"(asm volatile("cp.async.wait_all;");)"), build_failed, "not modelled",
               "cp.async.wait_all");
  EXPECT_FAILS(compile(R"(float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "r"(t));)"), build_failed,
               "not modelled");
  EXPECT_FAILS(compile(R"(float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(t));)"), build_failed,
               "does not match its constraint");
  EXPECT_FAILS(compile(mma_body("m16n8k8.row.col.f32.tf32.tf32.f32")), build_failed, "sm_80");
  EXPECT_FAILS(compile(R"(float x; asm("cvt.f32.f16 %0, %1;"
      : "=f"(x) : "h"((unsigned short)t));
      undeclared();)"),
               build_failed, "ptx.cu(6)");
}

using PtxDeathTest = CudaOnStandIn;

TEST_F(PtxDeathTest, TheStandInCatchesMissingLanesAndBadRows) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto load = [&](const std::string& before, unsigned threads) {
    run_ptx(*stream,
            R"(
        __shared__ __align__(16) unsigned rows[128];
        unsigned address = (unsigned)__cvta_generic_to_shared(rows + 4 * lane);)" +
                before + R"(
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) : "r"(address));)",
            {.block = {threads}}, {0}, 4);
  };
  EXPECT_DEATH(load("if (lane != 7)", 32), "not all 32 lanes");
  EXPECT_DEATH(load("", 48), "not all 32 lanes");
  EXPECT_DEATH(load("address += 8;", 32), "not aligned to 16 bytes");
  EXPECT_DEATH(load("address += 16;", 32), "outside shared memory");
}

}  // namespace
}  // namespace headrace::test

#endif
