#include <gtest/gtest.h>

#include "backends/cuda/steps/layouts.h"

namespace lowbeam::cuda {
namespace {

using enum DType;

ConcreteView dense(const Extents& sizes, DType dtype = kBF16) { return {dtype, sizes, dense_strides(sizes)}; }

TEST(GemmProblem, ALinearLayerIsTransposedTimesPlain) {
  const ConcreteView weight = {kBF16, {1, 768, 3072}, {0, 1, 768}};
  const GemmProblem problem = gemm_problem(dense({1, 128, 3072}), dense({1, 128, 768}), weight).value();
  EXPECT_EQ(problem.a, (ColumnMajor{768, 3072, 768, 0, 16, true}));
  EXPECT_EQ(problem.b, (ColumnMajor{768, 128, 768, 0, 16, false}));
  EXPECT_EQ(problem.d, (ColumnMajor{3072, 128, 3072, 0, 16, false}));
  EXPECT_FALSE(problem.c);
}

TEST(GemmProblem, HeadsAreReadAndWrittenInPlace) {
  const ConcreteView scores = dense({12, 7, 9}, kF32);
  const ConcreteView values = {kF32, {12, 9, 64}, {64, 2304, 1}, 1536};
  const ConcreteView joined = {kF32, {12, 7, 64}, {64, 768, 1}};
  const GemmProblem problem = gemm_problem(joined, scores, values, dense({12, 7, 64}, kF32)).value();
  EXPECT_EQ(problem.batches, 12);
  EXPECT_EQ(problem.a, (ColumnMajor{64, 9, 2304, 64, 16, false}));
  EXPECT_EQ(problem.b, (ColumnMajor{9, 7, 9, 63, 4, false}));
  EXPECT_EQ(problem.c, (ColumnMajor{64, 7, 64, 448, 16, false}));
  EXPECT_EQ(problem.d, (ColumnMajor{64, 7, 768, 64, 16, false}));
}

TEST(GemmProblem, AnAxisOfSizeOneHasAnyStride) {
  const ConcreteView row = {kF16, {1, 1, 8}, {0, 0, 1}, 1};
  const ConcreteView column = {kF16, {1, 8, 1}, {0, 24, 0}};
  const GemmProblem problem = gemm_problem({kF16, {1, 1, 1}, {0, 0, 0}}, row, column).value();
  EXPECT_EQ(problem.a, (ColumnMajor{1, 8, 24, 0, 16, false}));
  EXPECT_EQ(problem.b, (ColumnMajor{8, 1, 8, 0, 2, false}));
  EXPECT_EQ(problem.d, (ColumnMajor{1, 1, 1, 0, 2, false}));
}

TEST(GemmProblem, RefusesLayoutsWithoutALeadingDimension) {
  const ConcreteView square = dense({1, 4, 4});
  for (const Extents& strides :
       {Extents{0, 2, 1}, Extents{0, 0, 1}, Extents{0, 8, 2}, Extents{0, int64_t{1} << 31, 1}}) {
    EXPECT_FALSE(gemm_problem(square, {kBF16, square.sizes, strides}, square));
  }
  EXPECT_FALSE(gemm_problem({kBF16, square.sizes, {0, 1, 4}}, square, square));
  EXPECT_FALSE(gemm_problem(square, dense({1, 4, 0}), dense({1, 0, 4})));
}

TEST(AttentionProblem, StridesArePositiveMultiplesOfSixteenBytes) {
  const ConcreteView queries = {kF16, {1, 6, 5, 32}, {0, 32, 192, 1}};
  const ConcreteView keys = {kF16, {1, 2, 9, 32}, {0, 32, 64, 1}, 8};
  const AttentionProblem problem = attention_problem(std::vector{queries, queries, keys, keys}, 0.5, false).value();
  EXPECT_EQ(problem.queries, (Strided{kF16, {1, 6, 5, 32}, {960, 32, 192, 1}}));
  EXPECT_EQ(problem.keys, (Strided{kF16, {1, 2, 9, 32}, {576, 32, 64, 1}}));
  EXPECT_EQ(problem.scale, 0x3F000000);
}

TEST(AttentionProblem, ARaggedOneIsTheSameForNearbySizes) {
  const auto problem_for = [](int64_t batch, int64_t queries, int64_t keys) {
    const ConcreteView query = {kF16, {batch, 6, queries, 32}, {queries * 192, 32, 192, 1}};
    const ConcreteView key = {kF16, {batch, 1, keys, 32}, {keys * 32, 0, 32, 1}};
    std::vector operands = {query, query, key, key};
    operands.resize(10);
    return attention_problem(operands, 1, false).value();
  };
  EXPECT_EQ(problem_for(3, 600, 77), problem_for(4, 1024, 1000));
  EXPECT_EQ(problem_for(3, 600, 77).keys, (Strided{kF16, {4, 1, 1024, 32}, {32768, 32, 32, 1}}));
}

TEST(AttentionProblem, RefusesWhatCudnnCannotRead) {
  const ConcreteView good = dense({2, 2, 4, 8});
  for (const ConcreteView& keys :
       {ConcreteView{kBF16, good.sizes, good.strides, 4}, ConcreteView{kBF16, good.sizes, {96, 48, 12, 1}},
        ConcreteView{kBF16, good.sizes, {0, 32, 8, 1}}, ConcreteView{kBF16, good.sizes, {128, 64, 16, 2}},
        dense({2, 2, 0, 8})}) {
    EXPECT_FALSE(attention_problem(std::vector{good, good, keys, keys}, 1, false));
  }
}

TEST(ConvolutionProblem, ChannelsLastIsExpressedByStrides) {
  const ir::PatchMatMul op = {{3, 5}, {{2, 1}, {1, 2}, {1, 0}, {1, 3}}, 2, kF16};
  const ConvolutionProblem problem = convolution_problem(op, dense({4, 5, 6, 16}), dense({4, 10, 11, 8})).value();
  EXPECT_EQ(problem.input, (Strided{kBF16, {4, 8, 10, 11}, {880, 1, 88, 8}}));
  EXPECT_EQ(problem.filters, (Strided{kBF16, {16, 4, 3, 5}, {60, 1, 20, 4}}));
  EXPECT_EQ(problem.result, (Strided{kBF16, {4, 16, 5, 6}, {480, 1, 96, 16}}));
  EXPECT_EQ((std::vector{problem.stride, problem.dilation, problem.before, problem.after}),
            (std::vector<Extents>{{2, 1}, {1, 2}, {1, 0}, {1, 3}}));
}

TEST(ConvolutionProblem, OneAxisBecomesTwo) {
  const ir::PatchMatMul op = {{3}, {{2}, {1}, {1}, {1}}, 1, kBF16};
  const ConvolutionProblem problem = convolution_problem(op, dense({2, 5, 16}), dense({2, 10, 8})).value();
  EXPECT_EQ(problem.input, (Strided{kBF16, {2, 8, 1, 10}, {80, 1, 80, 8}}));
  EXPECT_EQ(problem.filters.sizes, (Extents{16, 8, 1, 3}));
  EXPECT_EQ((std::vector{problem.stride, problem.before}), (std::vector<Extents>{{1, 2}, {0, 1}}));
}

}  // namespace
}  // namespace lowbeam::cuda
