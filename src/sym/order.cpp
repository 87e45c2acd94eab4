// Comparisons, minimum and maximum: decided where the ranges allow, and otherwise left for run time.
#include <algorithm>

#include "sym/expr.h"
#include "sym/intern.h"

namespace lowbeam::sym {
namespace {

/// Where ranges alone cannot prove it, splits up to `splits` minima and maxima into cases: n - min(n, 4) >= 0.
bool is_never_negative(Expr expr, int splits) {
  if (expr.range().min >= 0) return true;
  if (splits == 0) return false;
  for (const Term& term : expr.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() != 1 || (atom.kind != Atom::Kind::kMin && atom.kind != Atom::Kind::kMax)) continue;
    const auto holds_for = [&](Expr side) {
      return is_never_negative(expr + term.coefficient * (side - atom.expr()), splits - 1);
    };
    // The term is the larger of its two cases, or the smaller.
    const bool is_larger = (atom.kind == Atom::Kind::kMax) == (term.coefficient > 0);
    return is_larger ? holds_for(atom.left) || holds_for(atom.right) : holds_for(atom.left) && holds_for(atom.right);
  }
  return false;
}

/// Open-ended slices end at the largest int64, and arithmetic on a constant of that size would overflow.
bool is_huge(Expr expr) { return !Range{-kUnbounded / 2, kUnbounded / 2}.contains(expr.constant_term()); }

bool is_at_most(Expr a, Expr b) {
  constexpr int kSplits = 4;
  if (a.range().max <= b.range().min) return true;
  return !is_huge(a) && !is_huge(b) && is_never_negative(b - a, kSplits);
}

bool is_below(Expr a, Expr b) { return a.range().max < b.range().min || (!is_huge(a) && is_at_most(a + 1, b)); }

Expr commutative(Atom::Kind kind, Expr a, Expr b, Range range) {
  if (a.is_constant() || (!b.is_constant() && b.str() < a.str())) std::swap(a, b);
  return intern_operation(kind, a, b, range);
}

/// The same comparison with common terms cancelled, and each of the rest on the side where it is positive.
std::pair<Expr, Expr> balanced(Expr a, Expr b) {
  if (is_huge(a) || is_huge(b)) return {a, b};
  const Expr difference = a - b;
  std::vector<Term> positive;
  std::ranges::copy_if(difference.terms(), std::back_inserter(positive),
                       [](const Term& t) { return t.coefficient > 0; });
  const bool constant_goes_left =
      positive.empty() || (difference.constant_term() > 0 && positive.size() < difference.terms().size());
  const Expr left = Expr::from_terms(positive, constant_goes_left ? difference.constant_term() : 0);
  return {left, left - difference};
}

}  // namespace

Expr min(Expr a, Expr b) {
  if (is_at_most(a, b)) return a;
  if (is_at_most(b, a)) return b;
  const Range range{std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)};
  return commutative(Atom::Kind::kMin, a, b, range);
}

Expr max(Expr a, Expr b) {
  if (is_at_most(a, b)) return b;
  if (is_at_most(b, a)) return a;
  const Range range{std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)};
  return commutative(Atom::Kind::kMax, a, b, range);
}

Expr equal(Expr a, Expr b) {
  if (a == b) return 1;
  if (is_below(a, b) || is_below(b, a)) return 0;
  if (is_at_most(a, b) && is_at_most(b, a)) return 1;
  const auto [left, right] = balanced(a, b);
  return commutative(Atom::Kind::kEqual, left, right, {0, 1});
}

Expr less(Expr a, Expr b) {
  if (is_below(a, b)) return 1;
  if (is_at_most(b, a)) return 0;
  const auto [left, right] = balanced(a, b);
  return intern_operation(Atom::Kind::kLess, left, right, {0, 1});
}

}  // namespace lowbeam::sym
