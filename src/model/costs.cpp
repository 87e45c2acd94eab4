#include "model/costs.h"

#include <algorithm>
#include <map>

#include "backends/cpu/target.h"
#include "passes/lower/prepare_weights.h"
#include "passes/pipeline.h"
#include "plan/schedule.h"

namespace lowbeam {
namespace {

using sym::Expr;

Expr flops_of(ir::Value node) {
  const Expr results = sym::product(node.shape());
  if (node.is<ir::Convolution>())
    return 2 * results * sym::product(ir::trailing(node.input(1).shape(), node.rank() - 1));
  if (node.is<ir::Attention>()) {
    return 2 * sym::product(ir::leading(node.shape(), 1)) * node.input(1).size(-2) *
           (node.input().size(-1) + node.size(-1));
  }
  if (node.is<ir::CausalAttention>()) {  // a token sees half of the others, on average
    return node.size(0) * node.size(0) * node.size(1) * (node.input().size(-1) + node.size(-1));
  }
  return ir::is_matmul(node.op()) ? 2 * results * node.input(1).size(-2) : 0;
}

/// For each task, the bytes of the buffers that are in use.
std::vector<Expr> bytes_in_use(const plan::Schedule& schedule) {
  std::map<int, std::pair<size_t, size_t>> spans;
  for (size_t i = 0; i < schedule.tasks.size(); ++i) {
    const auto use = [&](const plan::View& view) {
      spans.emplace(view.buffer, std::pair(i, i)).first->second.second = i;
    };
    for (const auto& operand : schedule.tasks[i].operands) use(operand.second);
    if (schedule.tasks[i].role == plan::Task::Role::kWork) use(schedule.tasks[i].result);
  }
  std::vector<Expr> changes(schedule.tasks.size() + 1);
  for (const auto& [index, span] : spans) {
    const plan::Buffer& buffer = schedule.buffers[index];
    const bool is_scratch = buffer.kind == plan::Buffer::Kind::kScratch;
    if (!is_scratch && buffer.kind != plan::Buffer::Kind::kOutput) continue;
    changes[span.first] = changes[span.first] + buffer.type.size_in_bytes();
    if (is_scratch) changes[span.second + 1] = changes[span.second + 1] - buffer.type.size_in_bytes();
  }
  for (size_t i = 1; i < changes.size(); ++i) changes[i] = changes[i] + changes[i - 1];
  return changes;
}

/// Only for ranking, so in floats, which do not overflow.
double roughly(Expr formula, const std::function<int64_t(const sym::Atom&)>& size_of) {
  auto sum = static_cast<double>(formula.constant_term());
  for (const sym::Term& term : formula.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const sym::Atom* factor : term.factors) {
      const Expr value = sym::substitute(factor->expr(), [&](const sym::Atom& atom) {
        return atom.is_symbol() ? std::optional<Expr>(std::clamp(size_of(atom), atom.range.min, atom.range.max))
                                : std::nullopt;
      });
      product *= static_cast<double>(value.constant_term());
    }
    sum += product;
  }
  return sum;
}

}  // namespace

Costs Costs::of(const ir::Graph& imported) {
  Costs costs;
  const ir::Graph model = passes::canonical(passes::expand_high_level(imported));
  for (const ir::Value node : model.nodes) costs.flops = costs.flops + flops_of(node);

  passes::Target target = cpu::target();
  target.skips_padding = false;
  const ir::Graph main = passes::optimize_and_prepare(model, target, passes::Folding::kAll).main;
  const std::vector<Expr> in_use = bytes_in_use(plan::schedule(main, plan::Epilogues::kAny));
  // Which step is the fullest depends on the sizes, so it is sought with each of them large in turn, and with all.
  std::vector<const sym::Atom*> large_ones = ir::symbols_of(imported);
  large_ones.push_back(nullptr);
  for (const sym::Atom* large : large_ones) {
    const auto size_of = [&](const sym::Atom& symbol) { return large == nullptr || large == &symbol ? 1024 : 16; };
    const Expr peak = std::ranges::max(in_use, {}, [&](Expr bytes) { return roughly(bytes, size_of); });
    if (std::ranges::count(costs.peak_bytes, peak) == 0) costs.peak_bytes.push_back(peak);
  }
  return costs;
}

int64_t estimate(Expr formula, const sym::Bindings& sizes, const ir::Graph& graph) {
  int64_t largest = 1;
  for (const sym::Atom* symbol : ir::symbols_of(graph)) largest = std::max(largest, sizes.find(*symbol).value_or(1));
  const double value = roughly(formula, [&](const sym::Atom& symbol) { return sizes.find(symbol).value_or(largest); });
  return static_cast<int64_t>(std::min(value, 0x1p62));
}

}  // namespace lowbeam
