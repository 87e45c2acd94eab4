// A statically quantized graph computes on floats between each `Dequantize` and the next `Quantize`. This finds the
// floats that are integers times a known scale, and computes them with TOSA's integer operators and `rescale`.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "writers/mlir/tosa/layouts.h"

namespace lowbeam::mlir::tosa {

class Integers {
 public:
  /// Gives a node's value with its axes in some order.
  using Fetch = std::function<Ssa(ir::Value, const ir::Axes&)>;

  Integers(const writers::Program& program, const ir::PerValue<ir::Axes>& orders, Function& f, Fetch fetch);

  /// Whether integers can stand for the node, so that its floats may never be needed.
  bool covers(ir::Value node) const { return fixed_[node].has_value(); }

  /// For a `Quantize`, and for a matmul or a convolution: the node's value in its own order, if integers can give it.
  std::optional<Ssa> compute(ir::Value node);

 private:
  /// A value is clamp((integers - zero) * scale, low, high).
  struct Fixed {
    /// Of int8 or int32.
    DType dtype;
    int zero;
    /// One in all, or one for each place along the last axis in the node's own order.
    std::vector<double> scales;
    /// A bound on the magnitude of the value before the clamp.
    double reach;
    double low = -std::numeric_limits<double>::infinity();
    double high = std::numeric_limits<double>::infinity();
  };

  /// The right operand of a matmul or a convolution, and the bias that is added to the sums.
  struct Filters {
    std::vector<double> scales;
    int zero;
    std::vector<double> bias;
    /// For each filter, what its integers must be divided by so that the bias fits int32.
    std::vector<double> divisors;
    /// What the sums are multiplied by before a bias is added. Those of narrow integers are too coarse to hold one.
    double refinement = 1;
    /// A bound on the magnitude of a sum of integers.
    double most = 0;
  };

  std::optional<std::vector<double>> known(ir::Value node) const;
  std::optional<Fixed> analyze(ir::Value node) const;
  std::optional<Fixed> analyze_with_constant(ir::Value node, Fixed x, const std::vector<double>& numbers) const;
  std::optional<Filters> filters_of(ir::Value node) const;

  Ssa integers(ir::Value node);
  Ssa emit(ir::Value node);
  Ssa multiply(ir::Value node);
  /// The node's integers for another scale, with its clamp applied.
  Ssa rescaled(ir::Value node, const Fixed& to, const ir::Axes& order);
  Ssa vector(const std::vector<double>& numbers, DType dtype, size_t rank);

  const writers::Program& program_;
  const ir::PerValue<ir::Axes>& orders_;
  Function& f_;
  Fetch fetch_;
  ir::PerValue<std::optional<Fixed>> fixed_;
  ir::PerValue<Ssa> emitted_;
};

}  // namespace lowbeam::mlir::tosa
