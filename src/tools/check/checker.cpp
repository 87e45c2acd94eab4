#include "tools/check/checker.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ir/signature.h"
#include "model/fixed_sizes.h"
#include "passes/quantize/precision.h"
#include "reference/evaluate.h"
#include "tools/check/elements.h"
#include "tools/check/locate.h"
#include "tools/check/overflow.h"

namespace lowbeam::check {
namespace {

/// The ratio by which the errors of two correct computations, measured against float64, may differ. It is smaller in
/// half precision, where all of them round in the same places.
double spread_for(double tolerance) { return tolerance > 1e-3 ? 4 : 32; }

std::string summary_of(const Difference& difference) {
  return fmt::format("output {}: {}", difference.tensor, difference.description);
}

}  // namespace

Checker::Checker(Model imported, const Compilation& compiled, BackendUnderTest backend,
                 std::span<const Tensor> examples)
    : report{backend.name, "the reference evaluator"},
      imported_(std::move(imported)),
      options_(compiled.options),
      model_(compiled.model),
      quantization_(compiled.quantization),
      backend_(std::move(backend)),
      examples_(examples.begin(), examples.end()),
      tolerance_(std::max(tolerance_of(imported_.graph), tolerance_of(model_.graph))),
      run_(backend_.build(model_)) {
  if (!options_.sizes.empty()) {
    sym::Bindings sizes = named_sizes(imported_.graph, options_.sizes);
    const sym::Bindings own = ir::Signature(imported_.graph).bind(examples_);
    for (const sym::Atom* symbol : ir::symbols_of(model_.graph)) sizes.bind(*symbol, own.find(*symbol).value());
    examples_ = resized(imported_.graph, examples_, sizes);
  }
  if (std::ranges::count(model_.graph.nodes, DType::kF16, &ir::Value::dtype) != 0) {
    const Compilation wide = compile(quantization_ ? model_ : imported_, {.keep_float32 = {"*"}}, target_named("cpu"));
    run_wide_ = BackendUnderTest::engine(wide).build(wide.model);
  }
}

std::vector<std::vector<Tensor>> Checker::calls(Budget budget) const {
  std::vector<std::vector<Tensor>> calls;
  for (const sym::Bindings& sizes : choose_sizes(model_.graph, ir::Signature(model_.graph).bind(examples_), budget)) {
    calls.push_back(resized(model_.graph, examples_, sizes));
  }
  return calls;
}

void Checker::check(std::span<const Tensor> inputs) {
  std::vector<Tensor> expected;
  try {
    expected = evaluate(model_.graph, inputs, model_.graph.outputs.size());
  } catch (const Error& error) {
    return add(inputs, "skipped", fmt::format("the model refuses these inputs: {}", error.what()));
  }
  check(inputs, expected);
}

std::optional<Difference> Checker::check(std::span<const Tensor> inputs, std::span<const Tensor> expected) {
  std::vector<Tensor> results;
  try {
    results = run_(inputs);
    results.resize(std::min(results.size(), expected.size()));
  } catch (const Error& error) {
    Difference failure{std::numeric_limits<double>::infinity(), 0, error.what()};
    try {
      evaluate(model_.graph, inputs, 0);
    } catch (const Error&) {
      add(inputs, "differs", failure.description);
      return failure;
    }
    blame_backend(inputs, failure);
    return std::nullopt;
  }
  Difference difference = compare(results, expected);
  if (run_wide_ && overflows(inputs, results, expected)) return std::nullopt;
  if (difference.error <= tolerance_) {
    add(inputs, "agrees", fmt::format("error {:.1e}", difference.error));
    return std::nullopt;
  }
  if (!report.findings.empty()) {
    add(inputs, "differs", summary_of(difference));
    return std::nullopt;
  }

  const std::vector<Tensor> by_evaluator = evaluate(model_.graph, inputs, expected.size());
  if (!options_.keep_float32.empty() && compare(results, by_evaluator).error <= tolerance_ &&
      find_overflow(imported_, {}, inputs)) {
    add(inputs, "agrees", "with the reference evaluator; the reference keeps nothing in float32, and overflows");
    return std::nullopt;
  }
  const std::vector<Tensor> truth = evaluate(passes::in_float64(model_.graph), inputs, expected.size());
  const double of_backend = compare(results, truth).error;
  const double of_reference = compare(expected, truth).error;
  const double of_evaluator = compare(by_evaluator, truth).error;
  const double spread = spread_for(tolerance_);
  if (of_backend > spread * std::max(std::isinf(of_reference) ? 0 : of_reference, of_evaluator) &&
      of_backend > tolerance_ / 2) {
    blame_backend(inputs, difference);
  } else if (of_reference > spread * std::max(of_backend, of_evaluator)) {
    add(inputs, "differs", summary_of(difference));
    return difference;
  } else {
    add(inputs, "rounding",
        fmt::format("error {:.1e}; from float64, the target is {:.1e} away, and its reference {:.1e}", difference.error,
                    of_backend, of_reference));
  }
  return std::nullopt;
}

void Checker::measure_loss(const Calls& calls, const std::function<void(const std::string&)>& on_progress) {
  if (!quantization_ || !report.passed()) return;
  report.loss = check::measure_loss(imported_, {model_, options_, nullptr, quantization_}, run_,
                                    calls.empty() ? Calls{examples_} : calls, on_progress);
}

void Checker::add(std::span<const Tensor> inputs, std::string outcome, std::string detail) {
  const sym::Bindings sizes = ir::Signature(model_.graph).bind(inputs);
  report.trials.push_back({describe(model_.graph, sizes), std::move(outcome), std::move(detail)});
}

void Checker::add(Finding finding) {
  finding.sizes = report.trials.back().sizes;
  if (report.findings.empty()) report.findings.push_back(std::move(finding));
}

// An overflow may leave no trace but a wrong number, so any difference from float32 is a reason to look for one.
bool Checker::overflows(std::span<const Tensor> inputs, std::span<const Tensor> results,
                        std::span<const Tensor> expected) {
  std::vector<Tensor> wide = run_wide_(inputs);
  wide.resize(results.size());
  const double distance = std::max(compare(results, wide).error, compare(expected, wide).error);
  if (distance <= tolerance_ && std::ranges::none_of(results, has_infinity_or_nan)) return false;
  const bool is_known = !report.findings.empty() && report.findings[0].stage == "overflow";
  CompileOptions with_remedy = options_;
  if (is_known && !report.findings[0].keep_float32.empty()) with_remedy.keep_float32 = report.findings[0].keep_float32;
  const std::optional<Finding> finding = find_overflow(imported_, with_remedy, inputs);
  if (!finding && !(is_known && find_overflow(imported_, options_, inputs))) return false;
  add(inputs, "differs", "float16 overflows");
  if (is_known && finding) {  // the remedy must serve every size
    report.findings[0].keep_float32 = finding->keep_float32;
    report.findings[0].remedy = finding->remedy;
  }
  if (finding) add(*finding);
  return true;
}

std::vector<Tensor> Checker::evaluate(const ir::Graph& graph, std::span<const Tensor> inputs, size_t count) const {
  std::vector<Tensor> outputs = reference::evaluate(graph, inputs, model_.weights);
  model_.files.require_unchanged();
  outputs.resize(std::min(outputs.size(), count));
  return outputs;
}

void Checker::blame_backend(std::span<const Tensor> inputs, const Difference& difference) {
  if (!report.findings.empty()) return add(inputs, "differs", summary_of(difference));
  const std::optional<Finding> finding = locate_fault(model_, backend_, inputs);
  if (!finding) return add(inputs, "rounding", "a number near a tie went the other way; " + summary_of(difference));
  add(inputs, "differs", summary_of(difference));
  add(*finding);
}

}  // namespace lowbeam::check
