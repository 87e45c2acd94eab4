// A size expression: as sympy writes it if it starts with a capital letter, and else in Python's syntax.
#include <array>

#include "aten/srepr.h"
#include "fuzz/harness.h"
#include "sym/bindings.h"
#include "sym/parse.h"

namespace lowbeam::fuzz {
namespace {

using sym::Expr;

/// Any name stands for one of these.
std::array<Expr, 4> symbols() {
  return {Expr::symbol("d", {}), Expr::symbol("a", {0, 40}), Expr::symbol("b", {1, sym::kUnbounded}),
          Expr::symbol("c", {-3, 9})};
}

Expr symbol_named(std::string_view name) { return symbols()[name.empty() ? 0 : name.back() & 3]; }

Expr parse_python(std::string_view text) {
  Scanner scanner(text, "the input");
  const Expr expr = sym::parse(scanner, symbol_named);
  scanner.expect_end();
  return expr;
}

}  // namespace

void test_input(const Bytes& input) {
  const std::string_view text = input.text();
  const Expr expr = text[0] >= 'A' && text[0] <= 'Z' ? aten::parse_srepr(text, symbol_named) : parse_python(text);
  const Expr reread = parse_python(expr.str());
  for (const int64_t value : {1, 2, 7}) {
    sym::Bindings sizes;
    for (const Expr symbol : symbols()) sizes.bind(*symbol.as_atom(), value + symbol.str()[0] % 3);
    expect(expr.range().contains(sizes.evaluate(expr)), "a value lies outside its range");
    expect(sizes.evaluate(reread) == sizes.evaluate(expr), "the printed form has another value");
  }
}

}  // namespace lowbeam::fuzz
