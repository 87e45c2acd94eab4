#include <fmt/core.h>

#include "base/text.h"
#include "sym/expr.h"
#include "sym/intern.h"

namespace lowbeam::sym {
namespace {

/// The text of an operand of `//` or `%`.
std::string enclosed(Expr expr) {
  if (const Atom* atom = expr.as_atom()) return atom->text;
  return expr.is_constant() && expr.constant_term() >= 0 ? expr.str() : "(" + expr.str() + ")";
}

/// The text of an operand of a comparison, which must not look like a chain of them.
std::string compared(Expr expr) { return expr.range() == Range{0, 1} ? enclosed(expr) : expr.str(); }

void append_term(std::string& text, int64_t coefficient, const std::string& factors) {
  if (coefficient == 0) return;
  if (text.empty()) {
    text = coefficient < 0 ? "-" : "";
  } else {
    text += coefficient < 0 ? " - " : " + ";
  }
  const std::string magnitude = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
  if (factors.empty()) {
    text += magnitude;
  } else {
    text += magnitude == "1" ? factors : magnitude + "*" + factors;
  }
}

}  // namespace

std::string operation_text(Atom::Kind kind, Expr left, Expr right) {
  switch (kind) {
    case Atom::Kind::kFloorDiv: return fmt::format("({}//{})", enclosed(left), enclosed(right));
    case Atom::Kind::kMod: return fmt::format("({} % {})", enclosed(left), enclosed(right));
    case Atom::Kind::kMin: return fmt::format("min({}, {})", left.str(), right.str());
    case Atom::Kind::kMax: return fmt::format("max({}, {})", left.str(), right.str());
    case Atom::Kind::kEqual: return fmt::format("({} == {})", compared(left), compared(right));
    default: return fmt::format("({} < {})", compared(left), compared(right));
  }
}

std::string in_words(Expr condition) {
  const Atom* equality = condition.as_atom();
  const bool is_zero = equality != nullptr && equality->kind == Atom::Kind::kEqual && equality->right == 0;
  const Atom* rest = is_zero ? equality->left.as_atom() : nullptr;
  if (rest == nullptr || rest->kind != Atom::Kind::kMod) return condition.str();
  return rest->left.str() + (rest->right == 2 ? " to be even" : " to be a multiple of " + rest->right.str());
}

std::string Expr::str() const {
  if (is_constant()) return std::to_string(constant_);
  if (const Atom* atom = as_atom()) {
    return atom->text.starts_with('(') ? atom->text.substr(1, atom->text.size() - 2) : atom->text;
  }
  if (const Term& term = terms().front();
      constant_ == 1 && terms().size() == 1 && term.coefficient == -1 && term.factors.size() == 1) {
    const Atom& negated = *term.factors.front();
    if (negated.kind == Atom::Kind::kEqual) return compared(negated.left) + " != " + compared(negated.right);
    if (negated.kind == Atom::Kind::kLess) return compared(negated.left) + " >= " + compared(negated.right);
  }
  std::string text;
  for (const Term& term : terms()) {
    append_term(text, term.coefficient,
                join(
                    term.factors, [](const Atom* atom) { return atom->text; }, "*"));
  }
  append_term(text, constant_, "");
  return text;
}

}  // namespace lowbeam::sym
