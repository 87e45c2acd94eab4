// A mutator for the text fuzzers. Changing random bytes nearly always breaks the syntax, so few inputs would get past
// the scanner. Three mutations in four therefore change a whole number, word or list item.
#include <algorithm>
#include <cctype>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);  // NOLINT(*-identifier-naming)

namespace lowbeam::fuzz {
namespace {

using Random = std::minstd_rand;
using Pieces = std::vector<std::string_view>;

/// The small numbers also serve as axes and dtype codes.
constexpr std::string_view kEdgeNumbers =
    "0 0 1 1 2 3 5 7 10 12 64 -1 -2 -5 0.5 4096 16777216 2147483647 -2147483648 4294967296 4611686018427387904 "
    "9223372036854775807 -9223372036854775808";

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '-'; }

bool is_number(std::string_view word) { return word.find_first_not_of("-.0123456789") == std::string_view::npos; }

Pieces words_in(std::string_view text, bool numbers) {
  Pieces words;
  for (auto start = text.begin(); (start = std::find_if(start, text.end(), is_in_word)) != text.end();) {
    const std::string_view word(start, std::find_if_not(start, text.end(), is_in_word));
    if (is_number(word) == numbers) words.push_back(word);
    start = word.end();
  }
  return words;
}

/// The comma-separated items of each list, call or object.
Pieces items_in(std::string_view text) {
  Pieces items;
  std::vector<size_t> starts;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (!starts.empty() && (c == ',' || c == ']' || c == ')' || c == '}')) {
      items.push_back(text.substr(starts.back(), at - starts.back()));
      starts.pop_back();
    }
    if (c == ',' || c == '[' || c == '(' || c == '{') starts.push_back(at + 1);
  }
  return items;
}

std::string mutated(std::string_view text, Random& random) {
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const auto kind = random() % 8;
  const Pieces pieces = kind < 5 ? words_in(text, /*numbers=*/kind < 4) : items_in(text);
  std::string result(text);
  if (pieces.empty()) return result;
  const std::string_view piece = any_of(pieces);
  if (kind < 5) {
    return result.replace(piece.data() - text.data(), piece.size(),
                          kind < 4 ? any_of(words_in(kEdgeNumbers, true)) : any_of(pieces));
  }

  const auto repeat_or_drop = [&](std::string_view item) {
    const size_t start = item.data() - text.data();
    if (kind == 5) {
      result.insert(start, std::string(item) + ",");
    } else if (text[start - 1] == ',') {
      result.erase(start - 1, item.size() + 1);
    } else {
      result.erase(start, item.size() + (text[start + item.size()] == ',' ? 1 : 0));
    }
  };
  // Often change the next list too, since a tensor's rank only changes if its sizes and its strides both do.
  const auto in_next_list = std::ranges::find_if(pieces, [&](std::string_view item) {
    return item.begin() > piece.end() + 1 && text[item.data() - text.data() - 1] == '[';
  });
  if (in_next_list != pieces.end() && random() % 2 == 0) repeat_or_drop(*in_next_list);
  repeat_or_drop(piece);
  return result;
}

}  // namespace
}  // namespace lowbeam::fuzz

// NOLINTNEXTLINE(*-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  lowbeam::fuzz::Random random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  char* text = reinterpret_cast<char*>(data);
  return lowbeam::fuzz::mutated({text, size}, random).copy(text, capacity);
}
