#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/kernels/convert.h"
#include "base/element_math.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace lowbeam::testing {
namespace {

using enum DType;

/// A sweep through the range where the functions are nonlinear, plus extreme values. Its length is odd.
std::vector<float> test_values() {
  std::vector<float> numbers = {0.0F, -0.0F, 1e-30F, -1e-10F, 1e-4F,  87,       -87,       89,
                                -110, 1e4F,  -1e4F,  3e38F,   -3e38F, INFINITY, -INFINITY, NAN};
  for (int i = -1500; i <= 1500; ++i) numbers.push_back(static_cast<float>(i) * 0.00713F);
  return numbers;
}

std::vector<float> results_of(cpu::RowKernel kernel, const std::vector<float>& a) {
  constexpr float kGuard = 12345;
  std::vector<float> out(a.size() + 1, kGuard);
  kernel({out.data(), {a.data()}, std::ssize(a), 0.25F});
  EXPECT_EQ(out.back(), kGuard);
  out.pop_back();
  return out;
}

::testing::AssertionResult is_near(float actual, double exact, double absolute = 1e-37) {
  const auto expected = static_cast<float>(exact);
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return ::testing::AssertionSuccess();
  if (std::isfinite(expected) && std::abs(actual - exact) <= 3e-6 * std::abs(exact) + absolute) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << actual << ", expected " << expected;
}

LOWBEAM_ON_EACH_INSTRUCTION_SET(Elementwise);

TEST_P(Elementwise, UnaryKindsAgreeWithTheMathLibrary) {
  const std::vector<float> x = test_values();
  for (size_t index = 0; index < names_of(UnaryKind{}).size(); ++index) {
    const auto kind = static_cast<UnaryKind>(index);
    if (!is_defined_on(kind, kF32)) continue;
    const std::vector<float> y = results_of(kernels().unary[kF32][kind], x);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_TRUE(is_near(y[i], compute(kind, double{x[i]}))) << name_of(kind) << " " << x[i];
    }
  }
}

TEST_P(Elementwise, ChainedOperationsPropagateNaN) {
  using enum BinaryKind;
  std::vector<float> a = test_values();
  std::vector<float> b(a.rbegin(), a.rend());
  for (const BinaryKind kind : {kAdd, kSub, kMul, kDiv, kMin, kMax}) {
    std::vector<float> y(a.size());
    const cpu::Link link{kind, {b.data(), kF32, 0, 1}};
    kernels().chain({a.data(), kF32, 0, 1}, {&link, 1}, {y.data(), kF32, 0, 1}, 1, std::ssize(a));
    for (size_t i = 0; i < a.size(); ++i) {
      ASSERT_TRUE(is_near(y[i], compute(kind, double{a[i]}, double{b[i]}))) << name_of(kind) << " " << a[i];
    }
  }
}

TEST_P(Elementwise, ChainsWorkInPlaceOnRowsOfAnyLength) {
  Random random(0);
  for (const int64_t length : {1, 3, 16, 23, 64, 255}) {
    const Tensor x = random_tensor(random, kF32, {11, length + 1});
    const Tensor bias = random_tensor(random, kF32, {length});
    const Tensor scales = random_tensor(random, kF32, {11});
    std::vector<double> expected = values_of(x);
    for (int64_t i = 0; i < 11 * length; ++i) {
      double& element = expected[i + i / length];
      element = (element - bias.at(i % length).to_double()) * scales.at(i / length).to_double();
    }
    const std::array<cpu::Link, 2> links = {
        {{BinaryKind::kSub, {bias.data<void>(), kF32, 0, 1}}, {BinaryKind::kMul, {scales.data<void>(), kF32, 1, 0}}}};
    kernels().chain(matrix_of(x), links, matrix_of(x), 11, length);
    EXPECT_TRUE(is_close(x, tensor_of(kF32, expected, x.shape()), 1e-6)) << length;
  }
}

TEST_P(Elementwise, SiluAndBothGelus) {
  const std::vector<float> numbers = test_values();
  const std::vector<float> silu = results_of(kernels().silu, numbers);
  const std::vector<float> exact = results_of(kernels().gelu, numbers);
  const std::vector<float> approximate = results_of(kernels().gelu_tanh, numbers);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double x = numbers[i];
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    ASSERT_TRUE(is_near(silu[i], x / (1 + std::exp(-x)), 1e-30)) << x;
    ASSERT_TRUE(is_near(exact[i], x / 2 * (1 + std::erf(x / std::numbers::sqrt2)), 2e-7)) << x;
    ASSERT_TRUE(is_near(approximate[i], x / 2 * (1 + std::tanh(inner)), 2e-7)) << x;
  }
}

TEST_P(Elementwise, RowsOfOddLengths) {
  Random random(0);
  for (const int64_t length : {1, 2, 7, 17, 33, 100, 5001}) {
    const std::vector<double> values = values_of(random_tensor(random, kF32, {length}));
    std::vector<float> x(values.begin(), values.end());
    for (float& value : x) value += 30;  // a one-pass variance would lose its precision here
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      for (const double value : x) sum += term(value);
      return sum / static_cast<double>(length);
    };
    const double mean = mean_of([](double v) { return v; });
    const double variance = mean_of([&](double v) { return (v - mean) * (v - mean); });
    const double partition = mean_of([](double v) { return std::exp(v); }) * static_cast<double>(length);
    EXPECT_TRUE(
        is_near(results_of(kernels().reduce[kF32][ReduceKind::kSum], x)[0], mean * static_cast<double>(length)));
    const std::vector<float> layer = results_of(kernels().layer_norm, x);
    const std::vector<float> rms = results_of(kernels().rms_norm, x);
    const std::vector<float> softmax = results_of(kernels().softmax, x);
    for (int64_t i = 0; i < length; ++i) {
      ASSERT_TRUE(is_near(layer[i], (x[i] - mean) / std::sqrt(variance + 0.25), 1e-5));
      ASSERT_TRUE(is_near(rms[i], x[i] / std::sqrt(variance + mean * mean + 0.25)));
      ASSERT_TRUE(is_near(softmax[i], std::exp(double{x[i]}) / partition));
    }
  }
}

TEST_P(Elementwise, SoftmaxOfInfinitiesAndNaN) {
  EXPECT_EQ(results_of(kernels().softmax, {-INFINITY, 1e30F, -3e38F}), (std::vector<float>{0, 1, 0}));
  for (const std::vector<float>& row : {std::vector<float>{-INFINITY, -INFINITY}, {1, INFINITY}, {1, NAN, 2}}) {
    for (const float weight : results_of(kernels().softmax, row)) EXPECT_TRUE(std::isnan(weight));
  }
}

TEST_P(Elementwise, ConversionsEqualTheScalarCast) {
  std::vector<double> values = {kInfinity, -kInfinity, std::nan(""), 65519, 65520, 2049,  2051,
                                257,       259,        3e-8,         6e-8,  -1e-5, 3.4e38};
  for (int i = 0; values.size() < 69 * 19; ++i) values.push_back((i % 2 == 0 ? 0.37 : -1.1) * i);
  for (const DType from : kAllDTypes) {
    // The expected values go through a double, which cannot hold a negative number that has wrapped to uint64.
    if (from == DType::kU64) std::ranges::for_each(values, [](double& value) { value = std::abs(value); });
    const Tensor dense = tensor_of(from, values, {69, 19});
    for (const DType to : kAllDTypes) {
      for (const Tensor& source : {dense, dense.permuted(std::array{1, 0}), dense.sliced(1, 0, 7, 3)}) {
        const Tensor target = Tensor::uninitialized(to, source.shape());
        convert(kernels(), matrix_of(source), matrix_of(target), source.shape()[0], source.shape()[1]);
        ASSERT_TRUE(is_close(target, tensor_of(to, values_of(source), source.shape()), 0)) << name_of(from);
      }
    }
  }
}

}  // namespace
}  // namespace lowbeam::testing
