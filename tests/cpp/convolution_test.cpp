#include <atomic>
#include <bit>
#include <tuple>

#include "ir/array.h"
#include "support/instruction_sets.h"
#include "support/plans.h"

namespace lowbeam::testing {
namespace {

Graph convolution(const ir::Shape& input, const ir::Shape& filters, const ir::Sliding& window, int groups = 1) {
  return build([&](Builder& b) {
    const Value bias = b.weight("bias", {kF32, {filters[0]}});
    return std::vector{
        b.emit(ir::Convolution{window, groups}, {b.input("x", {kF32, input}), b.weight("w", {kF32, filters}), bias})};
  });
}

LOWBEAM_ON_EACH_INSTRUCTION_SET(Convolution);

TEST_P(Convolution, WinogradOnImagesOfAnySize) {
  const Graph graph = convolution({batch(), 19, length() + 2, 30}, {33, 19, 3, 3}, {{1, 1}, {1, 1}, {1, 0}, {0, 2}});
  EXPECT_EQ(kernel_names(graph), "copy, winograd:patch_matmul+add, copy");
  EXPECT_TRUE(engine_agrees(graph, {{1, 13}, {3, 0}, {0, 4}}, 3e-5, 16));
}

TEST_P(Convolution, WinogradOnASmallImage) {
  const Graph graph = convolution({1, 64, 7, 7}, {64, 64, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  EXPECT_EQ(kernel_names(graph), "copy, winograd:patch_matmul+add, copy");
  EXPECT_TRUE(engine_agrees(graph, {{}}, 1e-5));
}

TEST_P(Convolution, WinogradDoesNotSpreadANaNBeyondItsWindows) {
  for (const int side : {7, 30}) {
    const Graph graph = build([&](Builder& b) {
      const ir::Array x(b, b.input("x", {kF32, {1, 64, side, side}}));
      const ir::Array marked = where((x.positions(2) == 3) & (x.positions(3) == 4), ir::kNan, x);
      const Value filters = b.weight("w", {kF32, {64, 64, 3, 3}});
      return std::vector{b.emit(ir::Convolution{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {marked, filters})};
    });
    EXPECT_NE(kernel_names(graph).find("winograd:"), std::string::npos);
    EXPECT_TRUE(engine_agrees(graph, {{}}, 3e-5));
  }
}

TEST(BFloat16Unit, TakesAnEnginesConvolutionsAndMatMuls) {
  static std::atomic<int64_t> calls;
  const auto multiply = [](const uint16_t* a, int64_t a_stride, const uint16_t* b, int64_t depth, float* c,
                           int64_t c_stride) {
    const auto widened = [](uint32_t bits) { return std::bit_cast<float>(bits << 16); };
    for (int64_t i = 0; i < 4 * depth; ++i) {
      const auto [row, column, k] = std::tuple(i % 2, i / 2 % 2, i / 4);
      c[row * c_stride + column] += widened(a[row * a_stride + k]) * widened(b[k / 2 * 4 + column * 2 + k % 2]);
    }
    ++calls;
  };
  cpu::impose_bfloat16_unit(cpu::BFloat16Unit{"a plain loop", 2, 2, 2, 2, multiply});
  for (const DType dtype : {kF32, kBF16}) {
    for (const int groups : {0, 1, 2}) {
      const Graph graph = build([&](Builder& b) {
        const Value x = b.input("x", {dtype, {2, 6, 7, 9}});
        if (groups == 0) return std::vector{b.matmul(x, b.weight("w", {dtype, {9, 5}}))};
        const Value filters = b.weight("w", {dtype, {70, 6 / groups, 3, 2}});
        return std::vector{b.emit(ir::Convolution{{{1, 2}, {1, 1}, {1, 1}, {1, 0}}, groups}, {x, filters})};
      });
      calls = 0;
      EXPECT_TRUE(engine_agrees(graph, {{}}, tolerance_for(dtype)));
      EXPECT_EQ(calls > 0, dtype == kBF16);
    }
  }
  cpu::impose_bfloat16_unit(std::nullopt);
}

TEST_P(Convolution, StridesRuleWinogradOut) {
  const Graph graph = convolution({1, 16, 20, 9}, {8, 16, 3, 3}, {{2, 1}, {1, 1}, {1, 1}, {1, 1}});
  EXPECT_EQ(kernel_names(graph), "copy, patch_matmul+add, copy");
  EXPECT_TRUE(engine_agrees(graph, {{}}, 1e-5));
}

TEST_P(Convolution, NarrowAndWideGroups) {
  for (const auto& [channels, filters] : {std::pair(4, 4), std::pair(1, 2), std::pair(7, 19), std::pair(2, 33)}) {
    const ir::Sliding window{{1, 1}, {1, 1 + filters % 2}, {1, 2}, {1, 0}};
    EXPECT_TRUE(
        engine_agrees(convolution({2, 3 * channels, 4, 9}, {3 * filters, channels, 3, 2}, window, 3), {{}}, 1e-5));
  }
}

TEST_P(Convolution, SeveralGroupsInEachVector) {
  for (const int width : {2, 4, 8, 16}) {
    const ir::Sliding window{{1, width == 4 ? 2 : 1}, {1, 1}, {1, 1}, {1, 1}};
    const Graph graph = convolution({batch(), 32, 5, length() + 1}, {32, width, 3, 3}, window, 32 / width);
    EXPECT_TRUE(engine_agrees(graph, {{1, 0}, {2, 6}}, 1e-5)) << width;
  }
}

TEST_P(Convolution, ANaNStaysInItsGroup) {
  const Graph graph = build([&](Builder& b) {
    const ir::Array x(b, b.input("x", {kF32, {1, 32, 4, 4}}));
    const Value filters = b.weight("w", {kF32, {32, 4, 3, 3}});
    const ir::Convolution op{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}, 8};
    return std::vector{b.emit(op, {where(x.positions(1) == 5, ir::kNan, x), filters})};
  });
  EXPECT_TRUE(engine_agrees(graph, {{}}, 1e-5));
}

// A few channels are read a line at a time, and more a tap at a time. A slab is several taps, or a part of one.
TEST_P(Convolution, PatchesAreReadInPlace) {
  for (const int channels : {1, 3, 40, 300, 800}) {
    for (const int dilation : {1, 2}) {
      const ir::Sliding window{{2, 1}, {1, dilation}, {2, 3}, {0, 4}};
      const Graph graph = convolution({batch(), channels, 3, length() + 1}, {17, channels, 2, 3}, window);
      EXPECT_TRUE(engine_agrees(graph, {{1, 0}, {2, 5}}, 1e-5)) << channels;
    }
  }
}

TEST_P(Convolution, AnActivationFollowsTheChainInRegisters) {
  for (const int groups : {1, 32}) {
    const Graph graph = build([&](Builder& b) {
      const ir::Convolution op{{{2, 1}, {1, 1}, {1, 1}, {1, 1}}, groups};
      const ir::Array y(b,
                        b.emit(op, {b.input("x", {kF32, {2, 32, 9, 9}}), b.weight("w", {kF32, {32, 32 / groups, 3, 3}}),
                                    b.weight("bias", {kF32, {32}})}));
      return std::vector<Value>{y * sigmoid(y) + y};
    });
    EXPECT_EQ(kernel_names(graph), "copy, patch_matmul+add+sigmoid+mul+add, copy");
    EXPECT_TRUE(engine_agrees(graph, {{}}, 1e-5));
  }
}

TEST_P(Convolution, DepthwiseWithAnyNumberOfChannels) {
  for (const int channels : {3, 24, 83}) {
    const ir::Sliding window{{1, 1 + channels % 2}, {1, 1}, {1, 2}, {1, 2}};
    EXPECT_TRUE(engine_agrees(convolution({2, channels, 4, 17}, {channels, 1, 3, 5}, window, channels), {{}}, 1e-5));
  }
}

}  // namespace
}  // namespace lowbeam::testing
