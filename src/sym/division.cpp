// Floor division and remainder, normalized so that the common ways to write one size give the same expression.
#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "sym/expr.h"
#include "sym/intern.h"

namespace lowbeam::sym {
namespace {

Term leading_term(Expr expr) { return expr.is_constant() ? Term{expr.constant_term(), {}} : expr.terms().front(); }

Expr divide_by_positive(Expr a, int64_t divisor) {
  // (d*q + r)//d = q + r//d
  std::vector<Term> whole;
  int64_t common = divisor;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) whole.push_back({term.coefficient / divisor, term.factors});
    common = std::gcd(common, term.coefficient % divisor);
  }
  const Expr quotient = Expr::from_terms(whole, floor_quotient(a.constant_term(), divisor));
  const Expr rest = a - quotient * divisor;
  if (rest.is_constant()) return quotient;

  // (-x)//d = -((x + d - 1)//d), which unifies the two ways to write a ceiling division.
  if (leading_term(rest).coefficient < 0) return quotient - floor_div(divisor - 1 - rest, divisor);

  // (g*x + c)//(g*d) = (x + c//g)//d
  if (common > 1) return quotient + floor_div(floor_div(rest, common), divisor / common);

  // (x//c + k)//d = (x + k*c)//(c*d)
  const Atom* inner = (rest - rest.constant_term()).as_atom();
  if (inner != nullptr && inner->kind == Atom::Kind::kFloorDiv && inner->right.is_constant()) {
    return quotient + floor_div(inner->left + rest.constant_term() * inner->right, inner->right * divisor);
  }
  return quotient +
         intern_operation(Atom::Kind::kFloorDiv, rest, divisor, floor_div(rest.range(), Range::exactly(divisor)));
}

}  // namespace

std::optional<Expr> exact_quotient(Expr a, Expr b) {
  if (b == 0) return std::nullopt;
  const Term divisor = leading_term(b);
  Expr quotient = 0;
  while (a != 0) {
    const Term term = leading_term(a);
    if (floor_remainder(term.coefficient, divisor.coefficient) != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, precedes)) {
      return std::nullopt;
    }
    Term part{floor_quotient(term.coefficient, divisor.coefficient), {}};
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(part.factors), precedes);
    const Expr step = Expr::from_terms({part});
    quotient = quotient + step;
    a = a - step * b;
  }
  return quotient;
}

Expr floor_div(Expr a, Expr b) {
  if (b.is_constant()) {
    const int64_t divisor = b.constant_term();
    if (a.is_constant() || divisor == 0) return floor_quotient(a.constant_term(), divisor);
    return divisor > 0 ? divide_by_positive(a, divisor) : floor_div(-a, -b);
  }
  if (const std::optional<Expr> quotient = exact_quotient(a, b)) return *quotient;
  return intern_operation(Atom::Kind::kFloorDiv, a, b, floor_div(a.range(), b.range()));
}

Expr mod(Expr a, Expr b) {
  if (b.is_constant()) {
    const int64_t divisor = b.constant_term();
    if (divisor < 0) return -mod(-a, -b);
    std::vector<Term> terms(a.terms().begin(), a.terms().end());
    for (Term& term : terms) term.coefficient = floor_remainder(term.coefficient, divisor);
    a = Expr::from_terms(terms, floor_remainder(a.constant_term(), divisor));
  } else if (exact_quotient(a, b)) {
    return 0;
  }
  if (a.range().min >= 0 && a.range().max < b.range().min) return a;
  return intern_operation(Atom::Kind::kMod, a, b, mod(a.range(), b.range()));
}

}  // namespace lowbeam::sym
