#include "tools/inspect/contract.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/requirements.h"

namespace lowbeam::inspect {
namespace {

using sym::Expr;

/// 0 or 1 if the range decides the condition.
Expr within(Expr condition, const sym::Atom& symbol, sym::Range range) {
  try {
    return sym::substitute(condition, symbol, range.min == range.max ? range.min : Expr::symbol(symbol.text, range));
  } catch (const Error&) {
    return 0;  // it divides by zero there, which a call refuses too
  }
}

/// Without the values at either end for which the condition provably fails.
sym::Range narrowed(sym::Range range, Expr condition, const sym::Atom& symbol) {
  constexpr int64_t kFar = int64_t{1} << 24;
  for (int64_t step = kFar; step > 0; step /= 2) {
    const int64_t next = range.min + step;
    if (next <= range.max && within(condition, symbol, {range.min, next - 1}) == 0) range.min = next;
  }
  int64_t end = std::min(range.max, range.min + kFar);
  if (within(condition, symbol, {end, range.max}) != 0) return range;
  for (int64_t step = kFar; step > 0; step /= 2) {
    if (end - step > range.min && within(condition, symbol, {end - step, range.max}) == 0) end -= step;
  }
  return {range.min, std::max(end - 1, range.min)};
}

/// A slice asks for `a == min(a, b)`, which people know as `b >= a`.
Expr plainly(Expr condition) {
  const sym::Atom* equality = condition.as_atom();
  if (equality == nullptr || equality->kind != sym::Atom::Kind::kEqual) return condition;
  for (const auto& [a, other] :
       {std::pair(equality->left, equality->right), std::pair(equality->right, equality->left)}) {
    const sym::Atom* least = other.as_atom();
    if (least == nullptr || least->kind != sym::Atom::Kind::kMin) continue;
    if (least->left == a) return 1 - sym::less(least->right, a);
    if (least->right == a) return 1 - sym::less(least->left, a);
  }
  return condition;
}

/// The first of each condition.
std::vector<ir::Requirement> distinct(std::vector<ir::Requirement> requirements) {
  for (ir::Requirement& requirement : requirements) requirement.condition = plainly(requirement.condition);
  std::unordered_set<Expr> seen;
  std::erase_if(requirements, [&](const ir::Requirement& r) { return !seen.insert(r.condition).second; });
  return requirements;
}

/// k, if the condition is `symbol % k == 0`.
std::optional<int64_t> divisor_in(Expr condition, const sym::Atom& symbol) {
  const sym::Atom* equality = condition.as_atom();
  if (equality == nullptr || equality->kind != sym::Atom::Kind::kEqual || equality->right != 0) return std::nullopt;
  const sym::Atom* rest = equality->left.as_atom();
  if (rest == nullptr || rest->kind != sym::Atom::Kind::kMod || rest->left != symbol.expr()) return std::nullopt;
  return rest->right.is_constant() ? std::optional(rest->right.constant_term()) : std::nullopt;
}

std::string range_in_words(sym::Range range) {
  if (range.max != sym::kUnbounded) return fmt::format("{} to {}", range.min, range.max);
  return range.min <= 0 ? "any" : fmt::format("{} or more", range.min);
}

}  // namespace

Contract Contract::of(const ir::Graph& graph) {
  Contract contract{{}, distinct(ir::requirements_on_inputs(graph))};
  for (const sym::Atom* symbol : ir::symbols_of(graph)) {
    sym::Range range = symbol->range;
    std::vector<std::string> words;
    for (const ir::Requirement& requirement : contract.relations) {
      if (const std::optional<int64_t> divisor = divisor_in(requirement.condition, *symbol)) {
        words.push_back(*divisor == 2 ? "even" : fmt::format("a multiple of {}", *divisor));
      } else if (sym::symbols_in(requirement.condition) == std::vector{symbol}) {
        range = narrowed(range, requirement.condition, *symbol);
      }
    }
    if (words.empty() || range_in_words(range) != "any") words.insert(words.begin(), range_in_words(range));
    contract.sizes.push_back({symbol->text, range, join(words, std::identity())});
    std::erase_if(contract.relations, [&](const ir::Requirement& requirement) {
      return divisor_in(requirement.condition, *symbol) || within(requirement.condition, *symbol, range) == 1;
    });
  }
  return contract;
}

}  // namespace lowbeam::inspect
