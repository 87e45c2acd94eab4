// Short texts that would take too much time or memory. tests/python/files/test_limits.py tests the limits on files.
#include "base/limits.h"

#include "base/text.h"
#include "ir/text.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

/// The error from parsing these lines, after declarations of the sizes a to d.
std::string parse_error(const std::string& lines) {
  const std::string sizes = join(
      std::string("abcd"), [](char name) { return fmt::format("size {} in [-inf, inf]\n", name); }, "");
  return error_from([&] { ir::parse(sizes + lines + "\nreturn()"); });
}

std::string size_parse_error(const std::string& size) { return parse_error("require(" + size + ")"); }

TEST(Limits, NestingCannotExhaustTheStack) {
  for (const std::string_view level : {"(", "-", "not ", "min(", "1**"}) {
    EXPECT_EQ(size_parse_error(repeated(level, 100'000)),
              "the graph text has more than 256 levels of nesting, which is the limit; the file is probably damaged, "
              "so save it again");
  }
  // The text is flat, but the expression that it parses to is nested.
  EXPECT_TRUE(size_parse_error("a" + repeated("//b", 300)).starts_with("a size expression has 257 levels of nesting"));

  std::string loops = "%0: bool[] = input(name=\"x\")";
  for (int i = 1; i < 300; ++i) loops += fmt::format("\n%{0}: bool[] = carried(%{1}, loop={0}, index=0)", i, i - 1);
  EXPECT_TRUE(error_from([&] { ir::parse(loops + "\nreturn(%299)"); }).starts_with("a loop has more than 256 levels"));
}

TEST(Limits, SizeExpressionsStaySmall) {
  EXPECT_EQ(size_parse_error("(a + b + c + d)**17"),
            "a size expression has 1140 terms, and the limit is 1024; make some of its sizes static");
  EXPECT_TRUE(size_parse_error("a**64 * a").starts_with("a size expression has 65 factors in one term"));
  EXPECT_TRUE(size_parse_error("(a + b + c + d)**15 // (a*b + 1)").starts_with("an operation on sizes has "));
  EXPECT_TRUE(
      size_parse_error("((a + b + c)**20 // d + a + b)**12").starts_with("a size expression has more than 1000000"));
}

TEST(Limits, WorkOnSizeExpressionsIsBounded) {
  const std::string message = "the arithmetic on the model's sizes has more than 20000000 steps";
  EXPECT_TRUE(size_parse_error("(a + b + c + d)**16 * (a + b + c + d)**16").starts_with(message));
  EXPECT_TRUE(size_parse_error("(a + b + c + d)**16" + repeated(" + a - a", 10'000)).starts_with(message));
  EXPECT_EQ(size_parse_error("a" + repeated(" + a*b - a*b", 10'000) + " == a"), "nothing was thrown");
}

TEST(Limits, NoCountOfElementsOverflows) {
  EXPECT_EQ(parse_error("%0: float32[4294967296, a, 4294967296] = input(name=\"x\")"),
            "a tensor of shape [4294967296, a, 4294967296] has more than 281474976710656 elements, which is the limit; "
            "check its sizes");
  const Tensor empty(kF32, {0, 4}, {1, int64_t{1} << 62}, Bytes());
  EXPECT_TRUE(error_from([&] { empty.sliced(1, 3, 1); }).starts_with("a size overflows 64 bits"));
}

TEST(Limits, TheNodeCountIsBounded) {
  Builder b;
  Value x = b.input("x", {kF32, {}});
  for (int64_t count = 1; count < limits::kNodes.max; ++count) x = b.unary(UnaryKind::kNeg, x);
  EXPECT_EQ(error_from([&] { b.unary(UnaryKind::kNeg, x); }),
            "the graph has more than 2000000 nodes, which is the limit; export the model in parts");
}

}  // namespace
}  // namespace lowbeam::testing
