#include "support/tensors.h"

#include <cmath>
#include <cstring>

namespace lowbeam::testing {

Tensor tensor_of(DType dtype, const std::vector<double>& values, const Extents& shape) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    std::memcpy(tensor.data<std::byte>() + i * size_of(dtype), Scalar(dtype, values.at(i)).data(), size_of(dtype));
  }
  return tensor;
}

Tensor random_tensor(Random& random, DType dtype, const Extents& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = std::uniform_real_distribution(-2.0, 2.0)(random);
    if (is_integer(dtype)) value = std::round(3 * value);
    if (dtype == DType::kBool) value = value > -1 ? 1 : 0;
  }
  return tensor_of(dtype, values, shape);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.at(i).to_double();
  return values;
}

double tolerance_for(DType dtype) {
  switch (dtype) {
    case DType::kF64: return 1e-12;
    case DType::kF32: return 1e-5;
    case DType::kF16: return 2e-3;
    case DType::kBF16: return 2e-2;
    default: return 0;
  }
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type_str() != expected.type_str()) {
    return ::testing::AssertionFailure() << actual.type_str() << ", expected " << expected.type_str();
  }
  const std::vector<double> got = values_of(actual);
  const std::vector<double> want = values_of(expected);
  double squares = 0;
  for (const double value : want) squares += std::abs(value) < 6e4 ? value * value : 0;  // masks must excuse nothing
  const double typical = std::sqrt(squares / static_cast<double>(want.size()));
  for (size_t i = 0; i < want.size(); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    if (is_float(expected.dtype()) && std::isfinite(want[i]) &&
        std::abs(got[i] - want[i]) <= tolerance * (std::abs(want[i]) + typical))
      continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << actual.type_str() << " is " << got[i]
                                         << ", expected " << want[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult are_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                     double tolerance) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the number of outputs differs";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (::testing::AssertionResult result = is_close(actual[i], expected[i], tolerance); !result) {
      return result << " in output " << i;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace lowbeam::testing
