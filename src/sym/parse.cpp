#include "sym/parse.h"

namespace lowbeam::sym {
namespace {

/// One method per level of Python's precedence, loosest first.
class Parser {
 public:
  Parser(Scanner& scanner, const NameReader& read_name) : in_(scanner), read_name_(read_name) {}

  Expr disjunction() {
    Expr value = conjunction();
    while (in_.accept("or")) value = either(truth(value), truth(conjunction()));
    return value;
  }

 private:
  static Expr truth(Expr value) {
    return value.range().min >= 0 && value.range().max <= 1 ? value : 1 - equal(value, 0);
  }

  Expr conjunction() {
    Expr value = negation();
    while (in_.accept("and")) value = both(truth(value), truth(negation()));
    return value;
  }

  Expr negation() {
    return in_.accept("not") ? 1 - truth(in_.nested([&] { return negation(); })) : comparison();
  }

  Expr comparison() {
    Expr left = sum();
    std::optional<Expr> chain;
    const auto link = [&](std::string_view token, auto relation) {
      if (!in_.accept(token)) return false;
      const Expr right = sum();
      chain = both(chain.value_or(1), relation(left, right));
      left = right;
      return true;
    };
    while (link("==", equal) || link("!=", [](Expr a, Expr b) { return 1 - equal(a, b); }) || link("<=", less_equal) ||
           link(">=", [](Expr a, Expr b) { return less_equal(b, a); }) || link("<", less) ||
           link(">", [](Expr a, Expr b) { return less(b, a); })) {
    }
    return chain.value_or(left);
  }

  Expr sum() {
    Expr value = term();
    while (true) {
      if (in_.accept("+")) {
        value = value + term();
      } else if (in_.accept("-")) {
        value = value - term();
      } else {
        return value;
      }
    }
  }

  Expr term() {
    Expr value = factor();
    while (true) {
      if (in_.accept("*")) {
        value = value * factor();
      } else if (in_.accept("//")) {
        value = floor_div(value, factor());
      } else if (in_.accept("%")) {
        value = mod(value, factor());
      } else {
        return value;
      }
    }
  }

  Expr factor() {
    return in_.nested([&] {
      if (in_.accept("-")) return -factor();
      const Expr base = primary();
      return in_.accept("**") ? power(base, factor()) : base;
    });
  }

  Expr primary() {
    if (in_.at_digit()) return in_.integer();
    if (in_.accept("(")) return closed(disjunction());
    const std::string_view name = in_.word();
    if (name == "True" || name == "False") return name == "True" ? 1 : 0;
    if ((name != "min" && name != "max" && name != "abs") || !in_.accept("(")) return read_name_(name);
    Expr value = disjunction();
    if (name == "abs") return closed(max(value, -value));
    while (in_.accept(",")) value = name == "min" ? min(value, disjunction()) : max(value, disjunction());
    return closed(value);
  }

  Expr closed(Expr value) {
    in_.expect(")");
    return value;
  }

  Scanner& in_;
  const NameReader& read_name_;
};

}  // namespace

Expr parse(Scanner& scanner, const NameReader& read_name) { return Parser(scanner, read_name).disjunction(); }

}  // namespace lowbeam::sym
