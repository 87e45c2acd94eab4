// Measures what quantizing loses on the user's own inputs, and finds the layers that lose most.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/check/backend_under_test.h"

namespace lowbeam::check {

/// An error is the norm of the difference from the float model, as a share of the norm of the float result. For
/// integers it is the share that differ. The error of a whole model is the root mean square of its outputs' errors.
struct Loss {
  struct Output {
    std::string name;
    double error = 0;
    /// For scores, the share of rows whose largest element is the same one. For integers, the share that are equal.
    std::optional<double> agreement;
  };

  struct Layer {
    std::string module;
    std::string weight;
    /// Of the whole model, with only this layer quantized.
    double error = 0;
  };

  int64_t calls = 0;
  std::vector<Output> outputs{};
  double error = 0;
  /// The worst first.
  std::vector<Layer> layers{};
  /// The modules to keep in float32, with those that are kept already. It is empty if the loss is spread widely.
  std::vector<std::string> keep_float32{};
  double error_if_kept = 0;

  std::string str() const;
};

/// `compiled` is a quantized compilation of `imported`, and `run` runs it. The layers are tried on the CPU engine.
Loss measure_loss(const Model& imported, const Compilation& compiled, const Runner& run, const Calls& calls,
                  const std::function<void(const std::string&)>& on_progress);

}  // namespace lowbeam::check
