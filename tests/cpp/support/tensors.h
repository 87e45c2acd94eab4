#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

namespace lowbeam::testing {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Random = std::mt19937_64;

/// Floats from -2 to 2, small integers, or bools that are mostly true.
Tensor random_tensor(Random& random, DType dtype, const Extents& shape);
Tensor tensor_of(DType dtype, const std::vector<double>& values, const Extents& shape);
std::vector<double> values_of(const Tensor& tensor);

/// The error that a few roundings to this dtype can add up to.
double tolerance_for(DType dtype);

/// Floats may differ by `tolerance` times the sum of their magnitude and the tensor's RMS. NaN and infinity must match.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);
::testing::AssertionResult are_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                     double tolerance);

/// The message of the `Error` that `action` throws.
std::string error_from(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace lowbeam::testing
