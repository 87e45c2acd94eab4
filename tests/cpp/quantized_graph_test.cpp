#include "engine/engine.h"
#include "ir/indexing.h"
#include "ir/text.h"
#include "model/dry_run.h"
#include "passes/quantize/dequantized.h"
#include "support/graphs.h"
#include "support/instruction_sets.h"

namespace lowbeam::testing {
namespace {

using ir::Array;
using ir::Shape;

/// Generates quantized matmuls and convolutions whose operands have all kinds of blocks, dtypes and views.
class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {}

  Graph matmul_or_convolution() && {
    b_.input("sizes", {kF32, {batch(), length()}});
    const Array result = below(3) == 0 ? convolution() : matmul();
    return std::move(b_).finish({below(2) == 0 ? result : maximum(result + 1, 0)});
  }

  /// Applies random views to a dequantized value. With `through_integers`, uses `as_dequantized` if that succeeds.
  std::pair<Graph, bool> views(bool through_integers) && {
    b_.input("sizes", {kF32, {batch(), length()}});
    Array x = dequantized({batch(), 4, length(), 16}, 0);
    for (int step = 0; step < 3; ++step) x = viewed(x);
    const Value found = through_integers ? passes::as_dequantized(b_, x) : Value();
    return {std::move(b_).finish({found ? found : x.value()}), static_cast<bool>(found)};
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Array leaf(DType dtype, const Shape& shape) {
    const std::string name = "t" + std::to_string(names_++);
    return {b_,
            ir::is_static(shape) && below(8) != 0 ? b_.weight(name, {dtype, shape}) : b_.input(name, {dtype, shape})};
  }

  /// The scale is most likely to vary along `likely_axis`.
  Array dequantized(const Shape& shape, int likely_axis) {
    Shape blocks(shape.size(), 1);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (below(axis == likely_axis ? 2 : 6) != 0) continue;
      blocks[axis] =
          shape[axis].is_constant() && shape[axis].constant_term() % 2 == 0 && below(2) == 0 ? 2 : shape[axis];
    }
    const DType dtype = below(2) == 0 ? kI8 : kU8;
    const bool is_int4 = dtype == kI8 && below(2) == 0;  // random integers lie from -6 to 6
    const Shape single(shape.size(), 1);
    const Value zero = below(3) == 0 ? b_.constant({dtype, 3}, single)
                                     : leaf(below(6) == 0 ? kF32 : dtype, below(3) == 0 ? single : blocks);
    const ir::Dequantize op{is_int4 ? -8 : lowest_byte(dtype), is_int4 ? 7 : lowest_byte(dtype) + 255, kF32};
    return {b_, b_.emit(op, {leaf(dtype, shape), leaf(std::array{kF32, kBF16, kF64}[below(3)], blocks), zero})};
  }

  Array viewed(Array x) {
    const int axis = below(x.rank());
    switch (below(5)) {
      case 0: return x.move_axis(axis, 0);
      case 1: return axis > 0 ? x.merge(axis - 1, 2) : x.unsqueeze(below(x.rank() + 1));
      case 2: return sym::mod(x.size(axis), 4) == 0 ? x.regroup(axis, 1, {sym::floor_div(x.size(axis), 4), 4}) : x;
      case 3: return x.size(axis).range().min > 1 ? x.slice(axis, 1, x.size(axis) - 1) : x;
      default: return x.size(0).range().min > 1 ? gather(x, {1 - arange(b_, 2)}) : x;
    }
  }

  Array left(const Shape& shape) {
    if (below(4) == 0) return leaf(kF32, shape);
    if (below(2) == 0) return dequantized(shape, 0);
    return dequantized(ir::permuted(shape, ir::moving_order(std::ssize(shape), 1, 2)), 0).transpose(1, 2);
  }

  Array matmul() {
    const Expr depth = Shape{5, 16, 64, length()}[below(4)];
    const Expr columns = Shape{1, 18, 35, length()}[below(4)];
    const Array x = left({batch(), length(), depth});
    if (below(4) == 0) return ir::matmul(x, dequantized({batch(), depth, columns}, 2));
    const auto weight = [&] {
      return below(2) == 0 ? dequantized({depth, columns}, 1) : dequantized({columns, depth}, 0).transpose();
    };
    const Array first = ir::matmul(x, weight());
    return below(2) == 0 ? first : first * ir::matmul(x, weight());
  }

  Array convolution() {
    const int groups = 1 + (below(4) == 0 ? 1 : 0);
    const ir::Sliding window{{1, 1 + below(2)}, {1 + below(2), 1}, {2 * below(2), 1}, {2 * below(2), 1}};
    const Array filters = dequantized({18, 6 / groups, 1 + below(3), 1 + below(2)}, 0);
    return {b_, b_.emit(ir::Convolution{window, groups}, {left({batch(), 6, 5, length()}), filters, leaf(kF32, {18})})};
  }

  Random random_;
  Builder b_;
  int names_ = 0;
};

LOWBEAM_ON_EACH_INSTRUCTION_SET(QuantizedGraphs);

TEST_P(QuantizedGraphs, MatMulsAndConvolutionsAgreeWithTheReference) {
  std::map<std::string_view, int> counts;
  for (int seed = 0; seed < 250; ++seed) {
    const Graph graph = Generator(seed).matmul_or_convolution();
    ASSERT_TRUE(engine_agrees(graph, {{2, 9}, {1, 1}, {0, 3}}, 1e-4, 1 + seed % 3)) << ir::print(graph);
    const Compilation compiled = compile({graph, {}, "", {}}, {}, target_named("cpu"));
    for (const passes::Layer& layer : layers_on_cpu(compiled)) ++counts[layer.arithmetic];
  }
  for (const char* arithmetic : {"int8", "int8-weights", "int4-weights", "float"})
    EXPECT_GT(counts[arithmetic], 5) << arithmetic;
}

TEST(QuantizedGraph, ScalesFollowTheirIntegersThroughViews) {
  int found = 0;
  for (int seed = 0; seed < 400; ++seed) {
    const auto [graph, is_found] = Generator(seed).views(true);
    ASSERT_TRUE(computes_the_same(graph, Generator(seed).views(false).first)) << ir::print(graph);
    ASSERT_EQ(ir::print(ir::parse(ir::print(graph))), ir::print(graph));
    found += is_found ? 1 : 0;
  }
  EXPECT_GT(found, 300);
}

TEST(QuantizedGraph, BlocksMustDivideTheTensor) {
  const auto dequantize = [](Builder& b) {
    return std::vector{b.emit(ir::Dequantize{0, 15, kF32},
                              {b.input("q", {kU8, {10}}), b.input("s", {kF32, {3}}), b.input("z", {kU8, {1}})})};
  };
  EXPECT_EQ(error_from([&] { build(dequantize); }),
            "dequantize(uint8[10], float32[3], uint8[1]) is not valid: the blocks must divide each axis evenly");
}

}  // namespace
}  // namespace lowbeam::testing
