#include "sym/parse.h"

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"

namespace lowbeam::sym {
namespace {

/// Python's `/` and decimals are read as exact fractions. The denominator is never negative.
struct Fraction {
  Expr numerator;
  Expr denominator = 1;

  Expr floor() const { return denominator == 1 ? numerator : floor_div(numerator, denominator); }
  Expr ceil() const { return ceil_div(numerator, denominator); }
  Expr whole() const {
    if (denominator != 1) fail("a size cannot be a fraction");
    return numerator;
  }

  Fraction operator-() const { return {-numerator, denominator}; }
  Fraction operator+(const Fraction& other) const {
    return {numerator * other.denominator + other.numerator * denominator, denominator * other.denominator};
  }
  Fraction operator*(const Fraction& other) const {
    return {numerator * other.numerator, denominator * other.denominator};
  }
  Fraction operator/(const Fraction& other) const {
    const Expr sign = 1 - 2 * less(other.numerator, 0);
    return *this * Fraction{sign * other.denominator, sign * other.numerator};
  }

  /// Applies `function` to the two numerators over their common denominator.
  template <class Function>
  Fraction with(const Fraction& other, Function function) const {
    return {function(numerator * other.denominator, other.numerator * denominator), denominator * other.denominator};
  }
};

/// One method per level of Python's precedence, loosest first.
class Parser {
 public:
  Parser(Scanner& scanner, const NameReader& read_name) : in_(scanner), read_name_(read_name) {}

  Fraction disjunction() {
    Fraction value = conjunction();
    while (in_.accept("or")) value = {either(truth(value), truth(conjunction()))};
    return value;
  }

 private:
  static Expr truth(const Fraction& fraction) {
    const Expr value = fraction.numerator;
    return value.range().min >= 0 && value.range().max <= 1 ? value : 1 - equal(value, 0);
  }

  Fraction conjunction() {
    Fraction value = negation();
    while (in_.accept("and")) value = {both(truth(value), truth(negation()))};
    return value;
  }

  Fraction negation() {
    return in_.accept("not") ? Fraction{1 - truth(in_.nested([&] { return negation(); }))} : comparison();
  }

  Fraction comparison() {
    Fraction left = sum();
    std::optional<Expr> chain;
    const auto link = [&](std::string_view token, auto relation) {
      if (!in_.accept(token)) return false;
      const Fraction right = sum();
      chain = both(chain.value_or(1), left.with(right, relation).numerator);
      left = right;
      return true;
    };
    while (link("==", equal) || link("!=", [](Expr a, Expr b) { return 1 - equal(a, b); }) || link("<=", less_equal) ||
           link(">=", [](Expr a, Expr b) { return less_equal(b, a); }) || link("<", less) ||
           link(">", [](Expr a, Expr b) { return less(b, a); })) {
    }
    return chain ? Fraction{*chain} : left;
  }

  Fraction sum() {
    Fraction value = term();
    while (true) {
      if (in_.accept("+")) {
        value = value + term();
      } else if (in_.accept("-")) {
        value = value + -term();
      } else {
        return value;
      }
    }
  }

  Fraction term() {
    Fraction value = factor();
    while (true) {
      if (in_.accept("*")) {
        value = value * factor();
      } else if (in_.accept("//")) {
        value = {value.with(factor(), [](Expr a, Expr b) { return floor_div(a, b); }).numerator};
      } else if (in_.accept("/")) {
        value = value / factor();
      } else if (in_.accept("%")) {
        value = value.with(factor(), [](Expr a, Expr b) { return mod(a, b); });
      } else {
        return value;
      }
    }
  }

  Fraction factor() {
    return in_.nested([&] {
      if (in_.accept("-")) return -factor();
      const Fraction base = primary();
      if (!in_.accept("**")) return base;
      const Expr exponent = factor().whole();
      return Fraction{power(base.numerator, exponent), power(base.denominator, exponent)};
    });
  }

  Fraction primary() {
    if (in_.at_digit()) return number();
    if (in_.accept("(")) return closed(disjunction());
    std::string_view name = in_.word();
    if (name == "True" || name == "False") return {name == "True" ? 1 : 0};
    if ((name == "math" || name == "torch") && in_.accept(".")) name = in_.word();
    return in_.accept("(") ? closed(call(name.substr(name.starts_with("sym_") ? 4 : 0))) : Fraction{read_name_(name)};
  }

  Fraction number() {
    int64_t digits = in_.integer();
    int64_t scale = 1;
    std::string_view decimals = in_.accept(".") ? in_.word() : "";
    while (decimals.ends_with('0')) decimals.remove_suffix(1);
    for (const char digit : decimals) {
      if (digit < '0' || digit > '9') in_.fail_expecting("a number without an exponent");
      digits = checked_add(checked_mul(digits, 10), digit - '0');
      scale = checked_mul(scale, 10);
    }
    return {digits, scale};
  }

  Fraction call(std::string_view function) {
    Fraction x = disjunction();
    if (function == "float") return x;
    if (function == "abs") return {max(x.numerator, -x.numerator), x.denominator};
    if (function == "floor") return {x.floor()};
    if (function == "ceil") return {x.ceil()};
    if (function == "trunc" || function == "int") return {choose(less(x.numerator, 0), x.ceil(), x.floor())};
    if (function != "min" && function != "max") fail("sizes that use {} are not supported", function);
    while (in_.accept(",")) x = x.with(disjunction(), function == "min" ? min : max);
    return x;
  }

  Fraction closed(const Fraction& value) {
    in_.expect(")");
    return value;
  }

  Scanner& in_;
  const NameReader& read_name_;
};

}  // namespace

Expr parse(Scanner& scanner, const NameReader& read_name) { return Parser(scanner, read_name).disjunction().whole(); }

}  // namespace lowbeam::sym
