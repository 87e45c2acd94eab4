#include "sym/bindings.h"

#include <algorithm>

#include "base/checked.h"
#include "base/text.h"

namespace lowbeam::sym {

void Bindings::bind(const Atom& symbol, int64_t value) {
  for (auto& [bound, held] : values_) {
    if (bound != &symbol) continue;
    held = value;
    return;
  }
  values_.emplace_back(&symbol, value);
}

std::optional<int64_t> Bindings::find(const Atom& symbol) const {
  for (const auto& [bound, value] : values_) {
    if (bound == &symbol) return value;
  }
  return std::nullopt;
}

int64_t Bindings::evaluate(const Atom& atom) const {
  if (atom.is_symbol()) {
    if (const std::optional<int64_t> value = find(atom)) return *value;
    fail("no input determines the size {}", printable(atom.text));
  }
  const int64_t left = evaluate(atom.left);
  const int64_t right = evaluate(atom.right);
  switch (atom.kind) {
    case Atom::Kind::kFloorDiv: return floor_quotient(left, right);
    case Atom::Kind::kMod: return floor_remainder(left, right);
    case Atom::Kind::kMin: return std::min(left, right);
    case Atom::Kind::kMax: return std::max(left, right);
    case Atom::Kind::kEqual: return left == right ? 1 : 0;
    default: return left < right ? 1 : 0;
  }
}

int64_t Bindings::evaluate(Expr expr) const {
  int64_t sum = expr.constant_term();
  for (const Term& term : expr.terms()) {
    int64_t value = term.coefficient;
    for (const Atom* atom : term.factors) value = checked_mul(value, evaluate(*atom));
    sum = checked_add(sum, value);
  }
  return sum;
}

std::vector<int64_t> Bindings::evaluate(std::span<const Expr> exprs) const {
  std::vector<int64_t> values;
  values.reserve(exprs.size());
  for (const Expr expr : exprs) values.push_back(evaluate(expr));
  return values;
}

std::string Bindings::describe(Expr expr) const {
  return join(symbols_in(expr),
              [&](const Atom* symbol) { return fmt::format("{} = {}", symbol->text, evaluate(*symbol)); });
}

}  // namespace lowbeam::sym
