// Polynomial arithmetic and traversal.
#include "sym/expr.h"

#include <algorithm>

#include "base/checked.h"
#include "base/hash.h"
#include "base/limits.h"
#include "sym/intern.h"
#include "sym/work_limit.h"

namespace lowbeam::sym {
namespace {

constexpr std::string_view kSubject = "a size expression";
/// Work on up to this many terms and factors at once is not counted.
constexpr int64_t kFreeSteps = 64;

void spend_if_large(int64_t steps) {
  if (steps > kFreeSteps) WorkLimit::spend(steps);
}

/// Graded lexicographic order. Multiplying two terms by a third keeps their order, which `exact_quotient` needs.
bool leads(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, precedes);
}

std::vector<Term> all_terms(Expr expr) {
  std::vector<Term> terms(expr.terms().begin(), expr.terms().end());
  if (expr.constant_term() != 0) terms.push_back({expr.constant_term(), {}});
  return terms;
}

Expr rebuild(Atom::Kind kind, Expr left, Expr right) {
  switch (kind) {
    case Atom::Kind::kFloorDiv: return floor_div(left, right);
    case Atom::Kind::kMod: return mod(left, right);
    case Atom::Kind::kMin: return min(left, right);
    case Atom::Kind::kMax: return max(left, right);
    case Atom::Kind::kEqual: return equal(left, right);
    default: return less(left, right);
  }
}

void collect_symbols(Expr expr, std::vector<const Atom*>& symbols) {
  for (const Term& term : expr.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->is_symbol() && std::ranges::count(symbols, atom) == 0) symbols.push_back(atom);
      collect_symbols(atom->left, symbols);
      collect_symbols(atom->right, symbols);
    }
  }
}

}  // namespace

Expr Expr::symbol(std::string name, Range range) { return intern_symbol(std::move(name), range); }

Expr Expr::from_terms(std::vector<Term> terms, int64_t constant) {
  spend_if_large(steps_in(terms));
  for (Term& term : terms) {
    limits::kDegree.check(std::ssize(term.factors), kSubject);
    std::ranges::sort(term.factors, precedes);
  }
  std::ranges::sort(terms, leads);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  limits::kTerms.check(std::ssize(merged), kSubject);
  return {merged.empty() ? nullptr : intern_sum(std::move(merged)), constant};
}

std::span<const Term> Expr::terms() const { return is_constant() ? std::span<const Term>() : sum_->terms; }

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front() : nullptr;
}

Range Expr::range() const {
  return is_constant() ? Range::exactly(constant_) : sum_->range + Range::exactly(constant_);
}

size_t Expr::hash() const {
  size_t seed = 0;
  hash_into(seed, sum_);
  hash_into(seed, constant_);
  return seed;
}

Expr operator+(Expr a, Expr b) {
  const int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.is_constant() || b.is_constant()) return {a.is_constant() ? b.sum_ : a.sum_, constant};
  std::vector<Term> terms = a.sum_->terms;
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::from_terms(std::move(terms), constant);
}

Expr operator-(Expr a) { return a * -1; }

Expr operator-(Expr a, Expr b) { return a == b ? 0 : a + -b; }

Expr operator*(Expr a, Expr b) {
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_term(), b.constant_term());
  spend_if_large(std::ssize(a.terms()) * steps_in(b.terms()) + std::ssize(b.terms()) * steps_in(a.terms()));
  const std::vector<Term> right = all_terms(b);
  std::vector<Term> terms;
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), x.factors});
      term.factors.insert(term.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Expr::from_terms(std::move(terms));
}

Expr power(Expr base, Expr exponent) {
  if (!exponent.is_constant() || !Range{0, limits::kDegree.max}.contains(exponent.constant_term())) {
    fail("the exponent of a size must be a constant from 0 to {}, not {}", limits::kDegree.max, exponent.str());
  }
  return product(std::vector(exponent.constant_term(), base));
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr factor : factors) result = result * factor;
  return result;
}

Expr substitute(Expr expr, const std::function<std::optional<Expr>(const Atom&)>& replacement) {
  const auto replace = [&](const Atom& atom) {
    if (const std::optional<Expr> replaced = replacement(atom)) return *replaced;
    const Expr left = substitute(atom.left, replacement);
    const Expr right = substitute(atom.right, replacement);
    return left == atom.left && right == atom.right ? atom.expr() : rebuild(atom.kind, left, right);
  };
  Expr result = expr.constant_term();
  for (const Term& term : expr.terms()) {
    Expr value = term.coefficient;
    for (const Atom* atom : term.factors) value = value * replace(*atom);
    result = result + value;
  }
  return result;
}

Expr substitute(Expr expr, const Atom& atom, Expr replacement) {
  return substitute(expr,
                    [&](const Atom& found) { return &found == &atom ? std::optional(replacement) : std::nullopt; });
}

std::vector<const Atom*> symbols_in(Expr expr) {
  std::vector<const Atom*> symbols;
  collect_symbols(expr, symbols);
  return symbols;
}

int64_t linear_coefficient(Expr expr, const Atom& symbol) {
  for (const Term& term : expr.terms()) {
    if (term.factors.size() != 1 || term.factors.front() != &symbol) continue;
    const Expr rest = expr - term.coefficient * symbol.expr();
    return std::ranges::count(symbols_in(rest), &symbol) == 0 ? term.coefficient : 0;
  }
  return 0;
}

}  // namespace lowbeam::sym
