#include "tools/inspect/contract.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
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

/// Proves `0 < expr` by counting each atom from its least value: a sum of products of non-negative numbers is at least
/// its constant. Ranges alone cannot tell that `a * b - a` is positive where `a` is at least 1 and `b` at least 2.
bool is_positive(Expr expr) {
  const auto from_least = [](const sym::Atom& atom) {
    if (atom.range.min < 0) return std::optional(atom.expr());
    return std::optional(atom.range.min + Expr::symbol(fmt::format("above_{}", fmt::ptr(&atom)), {0, sym::kUnbounded}));
  };
  return sym::substitute(expr, from_least).range().min > 0;
}

/// The expression with the comparisons and remainders that `is_positive` decides replaced by their values.
Expr decided(Expr expr) {
  return sym::substitute(expr, [](const sym::Atom& atom) -> std::optional<Expr> {
    using enum sym::Atom::Kind;
    if (atom.kind != kLess && atom.kind != kEqual && atom.kind != kMod) return std::nullopt;
    const Expr left = decided(atom.left);
    const Expr right = decided(atom.right);
    if (atom.kind == kMod)
      return is_positive(left + 1) && is_positive(right - left) ? std::optional(left) : std::nullopt;
    if (is_positive(right - left)) return atom.kind == kLess ? 1 : 0;
    return is_positive(left - right + (atom.kind == kLess ? 1 : 0)) ? std::optional<Expr>(0) : std::nullopt;
  });
}

/// Tries a size of 0 apart from the larger ones, since it turns the size's products into 0.
bool always_holds(Expr condition, int splits = 3) {
  if (decided(condition) == 1) return true;
  for (const sym::Atom* symbol : sym::symbols_in(condition)) {
    if (splits == 0 || symbol->range.min != 0 || symbol->range.max == 0) continue;
    return always_holds(within(condition, *symbol, {0, 0}), splits - 1) &&
           always_holds(within(condition, *symbol, {1, symbol->range.max}), splits - 1);
  }
  return false;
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
  std::map<const sym::Atom*, Expr> narrowed_symbols;
  for (const sym::Atom* symbol : ir::symbols_of(graph)) {
    sym::Range range = symbol->range;
    std::vector<std::string> words;
    for (const ir::Requirement& requirement : contract.relations) {
      if (const std::optional<int64_t> divisor = divisor_in(requirement.condition, *symbol)) {
        words.push_back(*divisor == 2 ? "even" : fmt::format("a multiple of {}", *divisor));
      } else if (sym::symbols_in(requirement.condition) == std::vector{symbol}) {
        range = narrowed(range, requirement.condition, *symbol);
      } else if (range.min == 0 && range.max > 0 && within(requirement.condition, *symbol, {0, 0}) == 0) {
        range.min = 1;
      }
    }
    if (words.empty() || range_in_words(range) != "any") words.insert(words.begin(), range_in_words(range));
    contract.sizes.push_back({symbol->text, range, join(words, std::identity())});
    narrowed_symbols[symbol] = Expr::symbol(symbol->text, range);
    std::erase_if(contract.relations, [&](const ir::Requirement& requirement) {
      return divisor_in(requirement.condition, *symbol) || within(requirement.condition, *symbol, range) == 1;
    });
  }
  const auto narrow = [&](const sym::Atom& atom) {
    return atom.is_symbol() ? std::optional(narrowed_symbols.at(&atom)) : std::nullopt;
  };
  std::erase_if(contract.relations, [&](const ir::Requirement& requirement) {
    return always_holds(sym::substitute(requirement.condition, narrow));
  });
  return contract;
}

}  // namespace lowbeam::inspect
