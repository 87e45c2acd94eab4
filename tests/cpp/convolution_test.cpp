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

TEST_P(Convolution, DepthwiseWithAnyNumberOfChannels) {
  for (const int channels : {3, 24, 83}) {
    const ir::Sliding window{{1, 1 + channels % 2}, {1, 1}, {1, 2}, {1, 2}};
    EXPECT_TRUE(engine_agrees(convolution({2, channels, 4, 17}, {channels, 1, 3, 5}, window, channels), {{}}, 1e-5));
  }
}

}  // namespace
}  // namespace lowbeam::testing
