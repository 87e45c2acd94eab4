#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "support/tensors.h"
#include "sym/bindings.h"
#include "sym/parse.h"

namespace lowbeam::sym {
namespace {

using testing::error_from;

const Expr kA = Expr::symbol("a", {0, 40});
const Expr kB = Expr::symbol("b", {1, kUnbounded});
const Expr kC = Expr::symbol("c", {3, 9});

Expr parsed(const std::string& text) {
  Scanner scanner(text, "the test");
  const Expr expr = parse(scanner, [](std::string_view name) { return std::array{kA, kB, kC}.at(name[0] - 'a'); });
  scanner.expect_end();
  return expr;
}

/// An expression, and its value as plain arithmetic gives it.
struct Sample {
  Expr expr;
  int64_t value;
};

int64_t floored(int64_t a, int64_t b) { return static_cast<int64_t>(std::floor(static_cast<long double>(a) / b)); }

int64_t between(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

Sample random_sample(const std::array<Sample, 3>& symbols, int depth) {
  if (depth == 0 || between(0, 5) == 0) {
    const int64_t number = between(-6, 12);
    return between(0, 2) == 0 ? Sample{number, number} : symbols[between(0, 2)];
  }
  const auto [x, i] = random_sample(symbols, depth - 1);
  const auto [y, j] = random_sample(symbols, static_cast<int>(between(0, depth - 1)));
  switch (between(0, j == 0 ? 7 : 10)) {
    case 0: return {x + y, i + j};
    case 1: return {x - y, i - j};
    case 2: return {x * y, i * j};
    case 3: return {min(x, y), std::min(i, j)};
    case 4: return {max(x, y), std::max(i, j)};
    case 5: return {equal(x, y), i == j ? 1 : 0};
    case 6: return {less(x, y), i < j ? 1 : 0};
    case 7: return {less_equal(x, y), i <= j ? 1 : 0};
    case 8: return {floor_div(x, y), floored(i, j)};
    case 9: return {ceil_div(x, y), -floored(-i, j)};
    default: return {mod(x, y), i - j * floored(i, j)};
  }
}

std::array<Sample, 3> random_symbols() { return {{{kA, between(0, 40)}, {kB, between(1, 30)}, {kC, between(3, 9)}}}; }

RC_GTEST_PROP(Sizes, AgreeWithPlainIntegers, ()) {
  const std::array<Sample, 3> symbols = random_symbols();
  const Sample sample = random_sample(symbols, 4);
  Bindings bindings;
  Expr substituted = sample.expr;
  for (const auto& [symbol, value] : symbols) {
    bindings.bind(*symbol.as_atom(), value);
    substituted = substitute(substituted, *symbol.as_atom(), value);
  }
  RC_LOG() << sample.expr.str() << " at " << bindings.describe(kA + kB + kC);
  RC_ASSERT(bindings.evaluate(sample.expr) == sample.value);
  RC_ASSERT(substituted.str() == std::to_string(sample.value));
  RC_ASSERT(sample.expr.range().contains(sample.value));
}

RC_GTEST_PROP(Sizes, ParseBackFromTheirText, ()) {
  const Expr expr = random_sample(random_symbols(), 4).expr;
  RC_ASSERT(parsed(expr.str()).str() == expr.str());
}

RC_GTEST_PROP(Sizes, ProductsDivideExactly, ()) {
  const Expr x = random_sample(random_symbols(), 2).expr;
  const Expr y = random_sample(random_symbols(), 2).expr;
  RC_PRE(y != 0);
  RC_ASSERT(floor_div(x * y, y).str() == x.str());
}

TEST(Sizes, EquivalentSpellingsAreEqual) {
  for (const auto& [first, second] : std::vector<std::pair<std::string, std::string>>{
           {"(a + b) * 12 * 64", "768*b + a*768"},
           {"(96*a*(b + c)) // (a*b + a*c)", "96"},
           {"-(-a // 4)", "(a + 3) // 4"},
           {"((a - 1)//2 + 1 - 1)//2 + 1", "(a + 3) // 4"},
           {"(6*a + 4) // 4", "(3*a)//2 + 1"},
           {"(8*a + c) % 4", "c % 4"},
           {"min(a, 9223372036854775807)", "a"},
           {"max(a - min(a, 4), 0)", "a - min(4, a)"},
           {"a + c == b + c", "b == a"},
           {"0 < b <= b + a and c != 10", "True"},
       }) {
    EXPECT_EQ(parsed(first).str(), parsed(second).str());
  }
}

TEST(Sizes, ComparisonsThatRangesDoNotDecideStaySymbolic) {
  EXPECT_EQ(equal(kA, kB).str(), "a == b");
  EXPECT_EQ(less_equal(4, kA + 1).str(), "a >= 3");
  EXPECT_EQ(min(kA, 4).str(), "min(a, 4)");
}

TEST(Sizes, OverflowAndDivisionByZeroAreErrors) {
  Bindings bindings;
  bindings.bind(*kB.as_atom(), int64_t{1} << 40);
  EXPECT_EQ(error_from([&] { bindings.evaluate(kB * kB); }), "a size overflows 64 bits: 1099511627776 * 1099511627776");
  EXPECT_EQ(error_from([] { floor_div(kA, 0); }), "a size is divided by zero");
}

TEST(Sizes, CanBeCreatedInAChildForkedWhileTheTableIsLocked) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer's own allocator may be locked at the fork";
#endif
  const std::string name(4000, 'x');  // hashing it keeps the table locked most of the time
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Expr::symbol(name, {});
  });
  for (int attempt = 0; attempt < 50; ++attempt) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // ends a deadlock
      _exit(Expr::symbol("a", {0, 40}) == kA ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace lowbeam::sym
