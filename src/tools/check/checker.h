#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/check/backend_under_test.h"
#include "tools/check/compare.h"
#include "tools/check/report.h"
#include "tools/check/sizes.h"

namespace lowbeam::check {

/// Compares a backend with a reference, one call at a time, and keeps the report. Only the first fault is located.
class Checker {
 public:
  /// Builds the backend, and throws if that fails. `compiled` is made from `imported`, which the checker compiles again
  /// with other modules in float32 to find a cure for an overflow.
  Checker(Model imported, const Compilation& compiled, BackendUnderTest backend, std::span<const Tensor> examples);

  /// The inputs of each call that is worth making.
  std::vector<std::vector<Tensor>> calls(Budget budget) const;

  /// Checks one call against the reference evaluator.
  void check(std::span<const Tensor> inputs);

  /// Checks one call against the first outputs of another reference, such as PyTorch. If the evaluator agrees with the
  /// backend, the fault is in the export or the import. Then this returns the difference, and the caller locates it.
  std::optional<Difference> check(std::span<const Tensor> inputs, std::span<const Tensor> expected);

  /// If the model is quantized, adds its loss on these calls to the report, or without any, its loss on the example.
  void measure_loss(const Calls& calls, const std::function<void(const std::string&)>& on_progress);

  /// Records a trial.
  void add(std::span<const Tensor> inputs, std::string outcome, std::string detail);
  /// Records a finding, with the sizes of the last trial, unless there is one already.
  void add(Finding finding);

  double tolerance() const { return tolerance_; }
  Report report;

 private:
  /// Whether the call is found to overflow, given the backend's results and the reference's.
  bool overflows(std::span<const Tensor> inputs, std::span<const Tensor> results, std::span<const Tensor> expected);
  std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs, size_t count) const;
  void blame_backend(std::span<const Tensor> inputs, const Difference& difference);

  Model imported_;
  CompileOptions options_;
  Model model_;
  std::optional<passes::Quantization> quantization_;
  BackendUnderTest backend_;
  std::vector<Tensor> examples_;
  double tolerance_;
  Runner run_;
  /// For a model that uses float16: the same model, computed in float32 throughout.
  Runner run_wide_;
};

}  // namespace lowbeam::check
