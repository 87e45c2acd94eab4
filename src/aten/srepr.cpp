#include "aten/srepr.h"

#include <map>
#include <numeric>

#include "base/error.h"
#include "base/scanner.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

using sym::Expr;
using Fold = Expr (*)(Expr, Expr);

/// Functions of two or more arguments.
const std::map<std::string_view, Fold>& folds() {
  static const std::map<std::string_view, Fold> table = {
      {"Add", [](Expr a, Expr b) { return a + b; }},
      {"Mul", [](Expr a, Expr b) { return a * b; }},
      {"Min", sym::min},
      {"Max", sym::max},
      {"And", sym::both},
      {"Or", sym::either},
      {"Pow", sym::power},
      {"PowByNatural", sym::power},
      {"FloorDiv", sym::floor_div},
      {"CleanDiv", sym::floor_div},
      {"Mod", sym::mod},
      {"PythonMod", sym::mod},
      {"Equality", sym::equal},
      {"Unequality", [](Expr a, Expr b) { return 1 - sym::equal(a, b); }},
      {"StrictLessThan", sym::less},
      {"StrictGreaterThan", [](Expr a, Expr b) { return sym::less(b, a); }},
      {"LessThan", sym::less_equal},
      {"GreaterThan", [](Expr a, Expr b) { return sym::less_equal(b, a); }},
  };
  return table;
}

Expr call(std::string_view function, const std::vector<Expr>& x) {
  if (x.size() >= 2 && folds().contains(function)) {
    return std::accumulate(x.begin() + 1, x.end(), x[0], folds().at(function));
  }
  if (x.size() == 1 && (function == "Integer" || function == "Identity" || function == "floor")) return x[0];
  if (x.size() == 1 && function == "Not") return 1 - x[0];
  if (x.size() == 1 && function == "Abs") return sym::max(x[0], -x[0]);
  if (x.size() == 3 && function == "ModularIndexing") return sym::mod(sym::floor_div(x[0], x[1]), x[2]);
  if (x.size() == 3 && function == "Where") return sym::choose(x[0], x[1], x[2]);
  fail("sizes that use {} are not supported", printable(function));
}

Expr parse(Scanner& in, const std::function<Expr(const std::string&)>& symbol) {
  if (in.at_digit() || in.at("-")) return in.integer();
  const std::string_view function = in.word();
  if (function == "true" || function == "True") return 1;
  if (function == "false" || function == "False") return 0;
  in.expect("(");
  if (function == "Symbol") {
    const std::string name = in.string();
    while (in.accept(",")) in.word(), in.expect("="), in.word();
    in.expect(")");
    return symbol(name);
  }
  if (function == "Float") fail("sizes that are computed with floats are not supported");
  std::vector<Expr> arguments;
  in.items_until(")", [&] { arguments.push_back(in.nested([&] { return parse(in, symbol); })); });
  return call(function, arguments);
}

}  // namespace

Expr parse_srepr(std::string_view text, const std::function<Expr(const std::string&)>& symbol) {
  Scanner in(text, "a size expression");
  const Expr expr = parse(in, symbol);
  in.expect_end();
  return expr;
}

}  // namespace lowbeam::aten
