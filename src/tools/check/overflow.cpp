#include "tools/check/overflow.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "model/compile.h"
#include "passes/quantize/precision.h"
#include "reference/evaluate.h"
#include "tools/check/elements.h"
#include "tools/check/excerpt.h"

namespace lowbeam::check {
namespace {

using ir::Value;

constexpr double kLargestFloat16 = 65504;

/// What two runs, one as compiled and one in float64, have shown about an operation.
struct Signs {
  /// It holds a mask's "lowest number". Adding to that overflows, and is meant to.
  bool is_mask = false;
  /// Its float16 result, if that has an infinity or a NaN. No other is kept.
  std::optional<Tensor> suspect;
  /// In float64, it has a number that is too large for float16.
  bool is_large = false;
  /// The first of those infinities or NaNs for which float64 has a number, and that number.
  std::optional<std::pair<double, double>> lost;
};

ir::PerValue<Signs> signs_of(const Listing& listing, const Model& model, std::span<const Tensor> inputs) {
  const std::vector<Value>& operations = listing.operations();
  const ir::Graph graph = listing.up_to(operations).graph;
  ir::PerValue<Signs> signs(model.graph);
  reference::stream_outputs(graph, inputs, model.weights, [&](size_t i, const Tensor& result) {
    Signs& own = signs[operations[i]];
    own.is_mask = any_element(result, [](double x) { return x == -kLargestFloat16 || x < -1e30; });
    if (result.dtype() == DType::kF16 && has_infinity_or_nan(result)) own.suspect = result.dense();
  });
  if (std::ranges::none_of(operations, [&](Value node) { return signs[node].suspect.has_value(); })) return signs;

  reference::stream_outputs(passes::in_float64(graph), inputs, model.weights, [&](size_t i, const Tensor& truths) {
    const Value node = operations[i];
    if (node.dtype() != DType::kF16) return;
    const bool is_masking = std::ranges::any_of(listing.operands_of(node), [&](Value x) { return signs[x].is_mask; });
    Signs& own = signs[node];
    for_each_element(truths, [&](int64_t position, double truth) {
      if (!std::isfinite(truth) || (is_masking && truth < 0)) return;
      own.is_large |= std::abs(truth) > kLargestFloat16;
      if (!own.suspect || own.lost) return;
      const auto got = cast_element<double>(own.suspect->data<Float16>()[position]);
      if (!std::isfinite(got)) own.lost = {got, truth};
    });
    own.suspect.reset();
  });
  return signs;
}

struct Survey {
  std::optional<Finding> first;
  /// The modules of the first finding, and of each operation that makes or reads a number that is too large for
  /// float16.
  std::vector<std::string> modules;
};

Survey survey(const Model& model, std::span<const Tensor> inputs) {
  const Listing listing(model, inputs);
  const ir::PerValue<Signs> signs = signs_of(listing, model, inputs);
  const auto is_large = [&](Value node) { return signs[node].is_large; };
  Survey found;
  for (const Value node : listing.operations()) {
    const std::vector<Value> operands = listing.operands_of(node);
    if (is_large(node) || std::ranges::any_of(operands, is_large)) found.modules.push_back(node.origin().module);
    const auto& lost = signs[node].lost;
    if (found.first || !lost) continue;
    const auto [got, truth] = *lost;
    found.first =
        Finding{"overflow", node.origin(), "", fmt::format("it gives {} where float64 gives {:.6g}", got, truth)};
    found.modules.push_back(node.origin().module);
    if (!std::isnan(got)) continue;
    // A NaN may come from operands that underflowed to 0.
    for (const Value operand : operands) found.modules.push_back(operand.origin().module);
  }
  return found;
}

}  // namespace

std::optional<Finding> find_overflow(const Model& imported, CompileOptions options, std::span<const Tensor> inputs) {
  options.quantize.clear();  // it has no part in an overflow, and would be slow to repeat
  options.calibration.clear();
  std::vector<std::string>& kept = options.keep_float32;
  const auto survey_compiled = [&] { return survey(compile(imported, options, target_named("cpu")).model, inputs); };
  Survey found = survey_compiled();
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
    found = survey_compiled();
  }
  if (finding) {
    finding->keep_float32 = kept;
    finding->remedy = fmt::format("keep_float32=[{}]", join(kept, json_string));
  }
  return finding;
}

}  // namespace lowbeam::check
