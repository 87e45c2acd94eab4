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

struct Precision {
  std::string half;
  std::vector<std::string> keep_float32;
};

/// Holds a backend against a reference, one call at a time, and keeps the report. Only the first fault is tracked down.
class Checker {
 public:
  /// Compiles the model, with that precision. Throws if it cannot, or if there are no examples.
  Checker(const Model& model, Precision precision, BackendUnderTest backend, std::span<const Tensor> examples);

  /// For each call that is worth making, all of the graph's inputs.
  std::vector<std::vector<Tensor>> calls(Budget budget) const;

  /// With the reference evaluator as the reference.
  void check(std::span<const Tensor> inputs);

  /// With another reference, who gives the first outputs. If the evaluator sides with the backend, the fault lies
  /// before the graph, and so this gives their difference from the reference, and leaves the finding to the caller.
  std::optional<Difference> check(std::span<const Tensor> inputs, std::span<const Tensor> expected);

  void add(std::span<const Tensor> inputs, std::string outcome, std::string detail);
  /// Unless there is one already. It gets the sizes of the last trial.
  void add(Finding finding);

  double tolerance() const { return tolerance_; }
  Report report;

 private:
  /// Whether the call is found to overflow, given the backend's results and the reference's.
  bool overflows(std::span<const Tensor> inputs, std::span<const Tensor> results, std::span<const Tensor> expected);
  std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs, size_t count) const;
  void blame_backend(std::span<const Tensor> inputs, const Difference& difference);

  Model given_;
  Precision precision_;
  Model model_;
  BackendUnderTest backend_;
  std::vector<Tensor> examples_;
  double tolerance_;
  Runner run_;
  /// For a model with float16 in it, all of it in float32.
  Runner run_wide_;
};

}  // namespace lowbeam::check
