#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lowbeam {

/// `text` as a JSON string, so that users' text stays text wherever it is written. `Scanner::string` reads it back.
std::string json_string(std::string_view text);

/// `text` for a message: on one line, with control characters escaped.
std::string printable(std::string_view text);
std::string in_quotes(std::string_view text);

/// "268.4 MB"
std::string in_byte_units(int64_t bytes);
/// Reads a positive size such as "4GB", "1.5 GiB", "512M" or "1000000".
std::optional<int64_t> from_byte_units(std::string_view text);

/// "1 input", "2 inputs"
std::string counted(int64_t count, std::string_view noun);

/// The candidate with the least edit distance from `word`, for a "did you mean". There must be at least one.
std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates);

/// What `describe` makes of each item, with `separator` between.
template <class Items, class Describe>
std::string join(const Items& items, Describe describe, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    text += describe(item);
    before = separator;
  }
  return text;
}

/// "[2, 3]"
template <class Integers>
std::string bracketed(const Integers& integers) {
  return "[" + join(integers, [](auto integer) { return std::to_string(integer); }) + "]";
}

}  // namespace lowbeam
