#include "formats/json.h"

#include <simdjson.h>

#include <bit>
#include <limits>
#include <new>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace lowbeam::formats {
namespace {

namespace dom = simdjson::dom;

std::string with_nonfinite_numbers_quoted(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    size_t length = in_string && text.front() == '\\' ? 2 : 1;
    if (text.front() == '"') in_string = !in_string;
    std::string_view quote;
    for (const std::string_view token : {"Infinity", "-Infinity", "NaN"}) {
      if (in_string || !text.starts_with(token)) continue;
      length = token.size();
      quote = "\"";
    }
    result.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

template <class Container>
Container within_limit(Container container, std::string_view field) {
  if (std::cmp_greater(container.size(), limits::kItems.max)) {
    limits::kItems.refuse("the JSON field " + in_quotes(field));
  }
  return container;
}

}  // namespace

JsonDocument::JsonDocument(std::string_view text, std::string_view what) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  limits::kTextSize.check(std::ssize(text), what);
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const auto document = std::make_shared<dom::document>();
  dom::parser parser;
  if (parser.allocate(text.size(), limits::kNesting.max + 1) != simdjson::SUCCESS) throw std::bad_alloc();
  dom::element root;
  const auto parse = [&](std::string_view json) {
    return parser.parse_into_document(*document, json.empty() ? "" : json.data(), json.size()).get(root);
  };
  simdjson::error_code error = parse(text);
  const auto mentions = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  if (error != simdjson::SUCCESS && (mentions("Infinity") || mentions("NaN"))) {
    error = parse(with_nonfinite_numbers_quoted(text));
  }
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error == simdjson::DEPTH_ERROR) limits::kNesting.refuse(what);
  if (error != simdjson::SUCCESS) fail("{} is not valid JSON: {}", what, simdjson::error_message(error));
  document_ = document;
  root_ = std::bit_cast<Json::Element>(root);
}

template <class T>
T Json::get(std::string_view expected) const {
  T value{};
  if (element_ == Element{}) fail("the JSON field {} is missing", in_quotes(field_));
  if (std::bit_cast<dom::element>(element_).get(value) != simdjson::SUCCESS) {
    fail("the JSON field {} is not {}", in_quotes(field_), expected);
  }
  return value;
}

bool Json::is_null() const { return element_ == Element{} || std::bit_cast<dom::element>(element_).is_null(); }

bool Json::is_string() const { return !is_null() && std::bit_cast<dom::element>(element_).is_string(); }

Json Json::operator[](std::string_view key) const {
  dom::element field;
  const bool found = !is_null() && get<dom::object>("an object")[key].get(field) == simdjson::SUCCESS;
  return {found ? std::bit_cast<Element>(field) : Element{}, key};
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  if (is_null()) return items;
  for (const dom::element item : within_limit(get<dom::array>("a list"), field_))
    items.push_back({std::bit_cast<Element>(item), field_});
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (is_null()) return members;
  for (const dom::key_value_pair member : within_limit(get<dom::object>("an object"), field_)) {
    members.emplace_back(member.key, Json(std::bit_cast<Element>(member.value), member.key));
  }
  return members;
}

std::pair<std::string_view, Json> Json::only_member() const {
  const auto all = members();
  if (all.size() != 1) fail("the JSON field {} is not an object with one member", in_quotes(field_));
  return all.front();
}

bool Json::boolean() const { return get<bool>("true or false"); }

int64_t Json::integer() const { return get<int64_t>("a 64-bit integer"); }

std::vector<int64_t> Json::integers() const {
  std::vector<int64_t> integers;
  for (const Json item : items()) integers.push_back(item.integer());
  return integers;
}

double Json::real() const {
  const std::string word = is_string() ? string() : "";
  if (word == "Infinity") return std::numeric_limits<double>::infinity();
  if (word == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return get<double>("a number");
}

std::string Json::string() const { return std::string(get<std::string_view>("a string")); }

}  // namespace lowbeam::formats
