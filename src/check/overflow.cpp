#include "check/overflow.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "check/compare.h"
#include "check/excerpt.h"
#include "passes/precision.h"
#include "reference/evaluate.h"

namespace lowbeam::check {
namespace {

using ir::Value;

constexpr double kLargestFloat16 = 65504;

/// Adding to a mask's "lowest number" overflows, and is meant to.
bool reads_mask(const Recording& recording, Value operation) {
  return std::ranges::any_of(recording.values_of(recording.operands_of(operation)), [](const Tensor& operand) {
    const std::vector<double> values = doubles_of(operand);
    return std::ranges::count(values, -kLargestFloat16) != 0 ||
           std::ranges::any_of(values, [](double x) { return x < -1e30; });
  });
}

struct Survey {
  std::optional<Finding> first;
  /// Those of the first, and of each operation that makes or reads a number that is too large for float16.
  std::vector<std::string> modules;
};

Survey survey(const Model& model, std::span<const Tensor> inputs) {
  const Recording recording(model, inputs);
  const std::vector<Value>& operations = recording.operations();
  const std::vector<Tensor> truths =
      reference::evaluate(passes::in_float64(recording.up_to(operations).graph), inputs, model.weights);
  Survey found;
  ir::PerValue<bool> is_large(model.graph);
  for (size_t i = 0; i < operations.size(); ++i) {
    const Value node = operations[i];
    const std::vector<Value> operands = recording.operands_of(node);
    if (std::ranges::any_of(operands, [&](Value operand) -> bool { return is_large[operand]; })) {
      found.modules.push_back(node.origin().module);
    }
    if (node.dtype() != DType::kF16) continue;
    const std::vector<double> got = doubles_of(recording.values_of({node})[0]);
    const std::vector<double> truth = doubles_of(truths[i]);
    const bool is_masking = reads_mask(recording, node);
    for (size_t k = 0; k < got.size(); ++k) {
      if (!std::isfinite(truth[k]) || (is_masking && truth[k] < 0)) continue;
      is_large[node] = is_large[node] || std::abs(truth[k]) > kLargestFloat16;
      if (found.first || std::isfinite(got[k])) continue;
      found.first = Finding{"overflow", node.origin(), "",
                            fmt::format("it gives {} where float64 gives {:.6g}", got[k], truth[k])};
      found.modules.push_back(node.origin().module);
      // What went before may have been rounded to 0.
      for (const Value operand : std::isnan(got[k]) ? operands : std::vector<Value>()) {
        found.modules.push_back(operand.origin().module);
      }
    }
    if (is_large[node]) found.modules.push_back(node.origin().module);
  }
  return found;
}

}  // namespace

std::optional<Finding> find_overflow(const Model& model, std::string_view precision, std::vector<std::string> kept,
                                     std::span<const Tensor> inputs) {
  Survey found = survey(model.with_precision(precision, kept), inputs);
  std::optional<Finding> finding = found.first;
  while (found.first) {
    const size_t before = kept.size();
    for (const std::string& module : found.modules) {
      const auto covers = [&](const std::string& pattern) { return passes::is_within(module, pattern); };
      if (std::ranges::none_of(kept, covers)) kept.push_back(module);
    }
    if (kept.size() == before) {
      finding.value().remedy =
          "no module in float32 cures it, as the result itself is too large; use bfloat16 or float32";
      return finding;
    }
    found = survey(model.with_precision(precision, kept), inputs);
  }
  if (finding) {
    finding->keep_float32 = kept;
    finding->remedy = fmt::format("keep_float32=[{}]", join(kept, json_string));
  }
  return finding;
}

}  // namespace lowbeam::check
