#include <cmath>
#include <limits>

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/visible_keys.h"
#include "reference/evaluate.h"
#include "support/graphs.h"
#include "support/instruction_sets.h"

namespace lowbeam::testing {
namespace {

/// Compares the kernel, run on two ranges of the queries, with the composite's definition.
void check_attention(const cpu::Kernels& kernels, const ir::Attention& op, const std::vector<Tensor>& in) {
  const Graph graph = build([&](Builder& b) {
    std::vector<Value> inputs;
    inputs.reserve(in.size());
    for (const Tensor& tensor : in) {
      inputs.push_back(
          b.input(std::to_string(inputs.size()), {tensor.dtype(), {tensor.shape()[0], tensor.shape()[1]}}));
    }
    return std::vector{b.emit(op, inputs)};
  });
  const Tensor expected = reference::evaluate(graph, in)[0];
  const Tensor result = Tensor::uninitialized(expected.dtype(), expected.shape());
  const cpu::AttentionHead head{.query = matrix_of(in[0]),
                                .key = matrix_of(in[1]),
                                .value = matrix_of(in[2]),
                                .mask = in.size() > 3 ? std::optional(matrix_of(in[3])) : std::nullopt,
                                .result = matrix_of(result),
                                .queries = in[0].shape()[0],
                                .keys = in[1].shape()[0],
                                .depth = in[1].shape()[1],
                                .value_depth = in[2].shape()[1],
                                .scale = static_cast<float>(op.scale),
                                .causal = op.causal,
                                .hidden_score = static_cast<float>(op.hidden_score),
                                .masked_row_gives_zero = op.masked_row_gives_zero,
                                .hidden_below = ir::Attention::kHiddenBelow};
  cpu::Scratch scratch;
  const int64_t queries = result.shape()[0];
  attend(kernels, head, 0, queries / 3, scratch);
  attend(kernels, head, queries / 3, queries - queries / 3, scratch);
  EXPECT_TRUE(is_close(result, expected, tolerance_for(result.dtype()))) << in[1].type_str();
}

LOWBEAM_ON_EACH_INSTRUCTION_SET(Attention);

TEST_P(Attention, OddSizesStridesAndMasks) {
  Random random(0);
  for (const auto& [queries, keys] :
       std::vector<std::pair<int64_t, int64_t>>{{1, 1}, {5, 0}, {3, 17}, {49, 7}, {2, 530}, {290, 261}}) {
    for (const DType dtype : {kF32, queries % 2 == 0 ? kF16 : kBF16}) {
      const Tensor query = random_tensor(random, dtype, {queries, 9}).sliced(1, 2, 5);
      const Tensor key = random_tensor(random, dtype, {5, keys}).permuted(std::array{1, 0});
      const Tensor value = random_tensor(random, dtype, {keys, keys > 200 ? 3 : 35});
      check_attention(kernels(), {.scale = 0.7, .causal = true}, {query, key, value});
      check_attention(kernels(), {},
                      {query, key, value, random_tensor(random, dtype == kF32 ? kBool : dtype, {queries, keys})});
    }
  }
}

TEST_P(Attention, AFewQueriesReadKeysInPlace) {
  Random random(0);
  for (const DType dtype : {kF32, kF16, kBF16}) {
    check_attention(kernels(), {.scale = 0.1},
                    {random_tensor(random, dtype, {3, 32}), random_tensor(random, dtype, {277, 40}).sliced(1, 8, 32),
                     random_tensor(random, dtype, {277, 96})});
  }
}

TEST_P(Attention, SlidingWindowsOfEachKindOfMask) {
  Random random(0);
  constexpr int64_t kQueries = 70;
  constexpr int64_t kKeys = 430;
  const auto window = [&](DType dtype, double seen, double hidden) {
    std::vector<double> mask(kQueries * kKeys, hidden);
    for (int64_t query = 1; query < kQueries; ++query) std::fill_n(&mask[query * kKeys + 5 * query], 45, seen);
    return std::vector{random_tensor(random, kF32, {kQueries, 4}), random_tensor(random, kF32, {kKeys, 4}),
                       random_tensor(random, kF32, {kKeys, 3}), tensor_of(dtype, mask, {kQueries, kKeys})};
  };
  check_attention(kernels(), {}, window(kBool, 1, 0));
  check_attention(kernels(), {.hidden_score = -2}, window(kBool, 1, 0));
  check_attention(kernels(), {}, window(kF32, 0.5, std::numeric_limits<float>::lowest()));
}

TEST(VisibleKeys, ExcludeKeysMaskedForAWholeBlockOfQueries) {
  std::array<uint8_t, 200> keeps{};
  keeps[40] = keeps[100 + 55] = 1;
  cpu::AttentionHead head;
  head.keys = 100;
  head.mask = {keeps.data(), kBool, 100, 1};
  head.hidden_score = head.hidden_below;
  const cpu::KeyRange range = visible_keys(head, 0, 2);
  EXPECT_EQ(std::pair(range.begin, range.end), (std::pair<int64_t, int64_t>(40, 56)));
}

TEST_P(Attention, HiddenBlocksAndFullyMaskedRows) {
  Random random(0);
  constexpr int64_t kKeys = 600;
  std::vector<double> bias(4 * kKeys, -kInfinity);  // row 0 sees nothing
  bias[1 * kKeys + 599] = 0;                        // row 1 only the last block
  bias[2 * kKeys + 3] = 200;                        // row 2 only the first
  bias[3 * kKeys + 300] = std::nan("");
  const std::vector<Tensor> inputs = {random_tensor(random, kF32, {4, 8}), random_tensor(random, kF32, {kKeys, 8}),
                                      random_tensor(random, kF32, {kKeys, 8}), tensor_of(kF32, bias, {4, kKeys})};
  check_attention(kernels(), {.masked_row_gives_zero = true}, inputs);
  check_attention(kernels(), {.masked_row_gives_zero = false}, inputs);
}

}  // namespace
}  // namespace lowbeam::testing
