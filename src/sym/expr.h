// Sizes as integer expressions over named symbols.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sym/range.h"

namespace lowbeam::sym {

struct Atom;
struct Sum;

/// A coefficient times a product of atoms. The atoms are sorted, and repeated for a power.
struct Term {
  int64_t coefficient;
  std::vector<const Atom*> factors;

  bool operator==(const Term&) const = default;
};

/// A polynomial over atoms, in canonical form. `a == b` takes constant time, and holds whenever the two are the same
/// polynomial. Equal values may still differ in form, so `a != b` proves nothing; use `equal(a, b)` for that.
///
/// A condition is an expression whose value is 0 or 1. If the symbols' ranges decide it, it folds to that constant.
/// Expressions are interned for the life of the process, and any thread may create them.
class Expr {
 public:
  constexpr Expr(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): 3 is a size

  /// Two symbols are the same if their names and ranges are.
  static Expr symbol(std::string name, Range range);
  /// Terms may come in any order, repeat, and have no factors.
  static Expr from_terms(std::vector<Term> terms, int64_t constant = 0);

  bool is_constant() const { return sum_ == nullptr; }
  int64_t constant_term() const { return constant_; }
  /// The non-constant terms, highest degree first.
  std::span<const Term> terms() const;
  /// The atom, if the whole expression is a single atom. Otherwise null.
  const Atom* as_atom() const;

  Range range() const;
  /// Prints in Python's syntax, which `parse` reads back.
  std::string str() const;
  size_t hash() const;

  bool operator==(const Expr&) const = default;
  friend Expr operator+(Expr a, Expr b);

 private:
  Expr(const Sum* sum, int64_t constant) : sum_(sum), constant_(constant) {}

  const Sum* sum_ = nullptr;
  int64_t constant_ = 0;
};

/// A variable of a polynomial: a symbol, or a non-polynomial operation on two expressions.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kFloorDiv, kMod, kMin, kMax, kEqual, kLess };

  Kind kind;
  Expr left;
  Expr right;
  Range range;
  /// A symbol's name, or the operation's text with enclosing parentheses.
  std::string text;

  bool is_symbol() const { return kind == Kind::kSymbol; }
  Expr expr() const { return Expr::from_terms({{1, {this}}}); }
};

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr power(Expr base, Expr exponent);
Expr product(std::span<const Expr> factors);

/// Python's `//` and `%`.
Expr floor_div(Expr a, Expr b);
Expr mod(Expr a, Expr b);
inline Expr ceil_div(Expr a, Expr b) { return -floor_div(-a, b); }
/// The polynomial `q` with `q * b == a`, if there is one.
std::optional<Expr> exact_quotient(Expr a, Expr b);

Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);

Expr equal(Expr a, Expr b);
Expr less(Expr a, Expr b);
inline Expr less_equal(Expr a, Expr b) { return 1 - less(b, a); }
inline Expr both(Expr a, Expr b) { return a * b; }
inline Expr either(Expr a, Expr b) { return max(a, b); }
inline Expr choose(Expr condition, Expr yes, Expr no) { return condition * yes + (1 - condition) * no; }

/// `expr` with some of its atoms, at any depth, replaced.
Expr substitute(Expr expr, const std::function<std::optional<Expr>(const Atom&)>& replacement);
Expr substitute(Expr expr, const Atom& atom, Expr replacement);

/// Phrases a condition to follow "needs" in an error message: "height to be even". Falls back to `str`.
std::string in_words(Expr condition);

/// Each symbol in `expr`, once.
std::vector<const Atom*> symbols_in(Expr expr);

/// Returns `a` if `expr` is `a * symbol + b` and `b` does not contain the symbol. Otherwise returns 0.
int64_t linear_coefficient(Expr expr, const Atom& symbol);

}  // namespace lowbeam::sym

template <>
struct std::hash<lowbeam::sym::Expr> {
  size_t operator()(lowbeam::sym::Expr expr) const { return expr.hash(); }
};
