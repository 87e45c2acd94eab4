#include "base/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace lowbeam {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         static_cast<unsigned char>(c) >= 0x80;
}

}  // namespace

std::string_view Scanner::rest() {
  position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
  return text_.substr(position_);
}

void Scanner::descend() {
  if (++depth_ > limits::kNesting.max) limits::kNesting.refuse(what_);
}

bool Scanner::at_end() { return rest().empty(); }

bool Scanner::at_digit() { return !at_end() && is_digit(rest().front()); }

bool Scanner::at(std::string_view token) {
  const std::string_view next = rest();
  if (!next.starts_with(token)) return false;
  return next.size() == token.size() || !is_word_character(token.back()) || !is_word_character(next[token.size()]);
}

bool Scanner::accept(std::string_view token) {
  if (!at(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail_expecting(in_quotes(token));
}

void Scanner::expect_end() {
  if (!at_end()) fail_expecting("the end");
}

std::string_view Scanner::word() {
  const std::string_view next = rest();
  const size_t length = std::find_if_not(next.begin(), next.end(), is_word_character) - next.begin();
  if (length == 0) fail_expecting("a name");
  position_ += length;
  return next.substr(0, length);
}

template <class Number>
Number Scanner::number(std::string_view expected) {
  const std::string_view next = rest();
  Number value{};
  const auto [end, error] = std::from_chars(next.data(), next.data() + next.size(), value);
  if (error != std::errc{}) fail_expecting(expected);
  position_ += end - next.data();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>("an integer"); }

double Scanner::real() { return number<double>("a number"); }

std::string Scanner::string() {
  if (!at("\"") && !at("'")) fail_expecting("a quoted string");
  const auto take = [this] {
    if (position_ == text_.size()) fail_expecting("a closing quote");
    return text_[position_++];
  };
  const char quote = take();
  std::string value;
  for (char c = take(); c != quote; c = take()) {
    if (c == '\\') {
      c = take();
      if (c == 'u') {
        const std::string digits = {take(), take(), take(), take()};
        const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), c, 16);
        if (error != std::errc{} || end != digits.data() + digits.size()) {
          fail_expecting("the code of an ASCII character");
        }
      }
    }
    value += c;
  }
  return value;
}

void Scanner::fail_expecting(std::string_view expected) const {
  const std::string_view read = text_.substr(0, position_);
  const std::string_view next = text_.substr(position_, 24);
  const auto line = std::count(read.begin(), read.end(), '\n') + 1;
  fail("cannot read {}: expected {}{}, but found {}", what_, expected, line > 1 ? fmt::format(" on line {}", line) : "",
       next.empty() ? "the end" : in_quotes(next.substr(0, next.find('\n'))));
}

}  // namespace lowbeam
