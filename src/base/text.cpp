#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

namespace lowbeam {
namespace {

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) {
      result += {'\\', c};
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7F) {
      result += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

/// Levenshtein's distance, with one row of its table at a time.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t substitution = std::exchange(diagonal, row[j]) + (letter == b[j - 1] ? 0 : 1);
      row[j] = std::min({substitution, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string json_string(std::string_view text) { return '"' + escaped(text, "\"\\") + '"'; }

std::string printable(std::string_view text) { return escaped(text, ""); }

std::string in_quotes(std::string_view text) { return "'" + printable(text) + "'"; }

std::string in_byte_units(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return fmt::format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.1f} MB", amount / 1e6);
  if (amount >= 1e3) return fmt::format("{:.1f} kB", amount / 1e3);
  return counted(bytes, "byte");
}

std::optional<int64_t> from_byte_units(std::string_view text) {
  double amount = 0;
  const std::from_chars_result read = std::from_chars(text.begin(), text.end(), amount);
  std::string unit;
  for (const char letter : std::string_view(read.ptr, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit.back() == 'i';
  if (is_binary) unit.pop_back();
  const size_t power = std::string_view(" kmgt").find(unit);
  const double bytes = amount * std::pow(is_binary ? 1024 : 1000, power);
  constexpr double kMaxBytes = 1e18;
  const bool is_valid = unit.size() <= 1 && power != std::string_view::npos && bytes >= 1 && bytes <= kMaxBytes;
  return is_valid ? std::optional<int64_t>(std::llround(bytes)) : std::nullopt;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string nearest_word(std::string_view word, const std::vector<std::string>& candidates) {
  return std::ranges::min(candidates, {}, [&](const std::string& candidate) { return edit_distance(word, candidate); });
}

}  // namespace lowbeam
