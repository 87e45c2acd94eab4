#include "tools/check/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "tools/check/elements.h"

namespace lowbeam::check {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

/// The root of the mean square. A mask's huge numbers are left out, or they would excuse any error beside them.
double typical_size(const Tensor& tensor) {
  constexpr double kHuge = 6e4;
  double ordinary = 0;
  double count = 0;
  for_each_element(tensor, [&](int64_t /*position*/, double value) {
    if (std::abs(value) < kHuge) ordinary += value * value, ++count;
  });
  return count == 0 ? 0 : std::sqrt(ordinary / count);
}

Extents index_of(int64_t position, const Extents& shape) {
  Extents index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

Difference compare_one(const Tensor& actual, const Tensor& expected) {
  const bool are_floats = is_float(actual.dtype()) && is_float(expected.dtype());
  if (actual.shape() != expected.shape() || (!are_floats && actual.dtype() != expected.dtype())) {
    return {kInfinite, 0, fmt::format("it is {}, but should be {}", actual.type_str(), expected.type_str())};
  }
  std::vector<double> got(actual.count());
  for_each_element(actual, [&](int64_t i, double value) { got[i] = value; });
  const double typical = typical_size(expected);
  double worst = 0;
  int64_t place = 0;
  for_each_element(expected, [&](int64_t i, double wanted) {
    const bool is_same = actual.dtype() == DType::kI64 ? actual.at(i) == expected.at(i) : got[i] == wanted;
    if (is_same || (std::isnan(got[i]) && std::isnan(wanted))) return;
    const double share = std::abs(got[i] - wanted) / (std::abs(wanted) + typical + 1e-30);
    const double error = are_floats && std::isfinite(share) ? share : kInfinite;
    if (error > worst) worst = error, place = i;
  });
  if (worst == 0) return {};
  const auto text = [&](const Tensor& tensor) {
    return are_floats ? fmt::format("{:.6g}", tensor.at(place).to_double()) : tensor.at(place).str();
  };
  return {worst, 0,
          fmt::format("element {} is {}, but should be {}", bracketed(index_of(place, actual.shape())), text(actual),
                      text(expected))};
}

}  // namespace

Difference compare(std::span<const Tensor> actual, std::span<const Tensor> expected) {
  if (actual.size() != expected.size()) {
    return {kInfinite, 0, fmt::format("there are {} results, but should be {}", actual.size(), expected.size())};
  }
  Difference worst;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const Difference difference = compare_one(actual[i], expected[i]); difference.error > worst.error) {
      worst = {difference.error, i, difference.description};
    }
  }
  return worst;
}

double tolerance_of(const ir::Graph& graph) {
  const auto has = [&](DType dtype) { return std::ranges::count(graph.nodes, dtype, &ir::Value::dtype) != 0; };
  if (has(DType::kBF16)) return 6e-2;
  if (has(DType::kF16)) return 1e-2;
  return has(DType::kF32) || !has(DType::kF64) ? 2e-4 : 1e-9;
}

}  // namespace lowbeam::check
