#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lowbeam {

/// The tokenizer for lowbeam's small grammars. Every method skips white space first, and throws on a syntax error.
class Scanner {
 public:
  /// `what` names the text in errors: "the graph text".
  Scanner(std::string_view text, std::string_view what) : text_(text), what_(what) {}

  bool at_end();
  bool at_digit();
  bool at(std::string_view token);
  /// Consumes `token` if it comes next. Only a whole word matches: "or" does not match the start of "order".
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void expect_end();

  /// Letters, digits, underscores and anything beyond ASCII.
  std::string_view word();
  int64_t integer();
  /// Also reads "inf" and "nan".
  double real();
  /// In single or double quotes, with the escapes that `json_string` writes.
  std::string string();

  /// Calls `item` for each of the comma-separated items before `close`, and consumes `close`.
  template <class Item>
  void items_until(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!at(close)) expect(",");
    }
  }

  /// Calls `parse` one level deeper. Nesting is bounded, so that no text can exhaust the stack.
  template <class Parse>
  auto nested(Parse parse) {
    descend();
    auto result = parse();
    --depth_;
    return result;
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  void descend();
  std::string_view rest();
  template <class Number>
  Number number(std::string_view expected);

  std::string_view text_;
  std::string_view what_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace lowbeam
