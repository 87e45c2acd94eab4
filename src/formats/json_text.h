#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace lowbeam::formats {

/// A JSON value, written out. Strings are escaped on the way in, so whatever is built from these is valid JSON.
///
///   JsonText::object().set("name", name).set("shape", JsonText::array(shape)).str()
class JsonText {
 public:
  /// null
  JsonText() = default;
  explicit JsonText(std::string_view text) : text_(json_string(text)) {}
  template <std::integral T>
  explicit JsonText(T number) : text_(!std::same_as<T, bool> ? std::to_string(number)
                                      : number               ? "true"
                                                             : "false") {}
  /// Python reads it back as a float. Infinity and NaN, which JSON lacks, are spelled as Python's `json` spells them.
  explicit JsonText(double number);
  template <class T>
  explicit JsonText(const std::optional<T>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}

  /// An array of what `describe` makes of each item.
  template <class Describe = std::identity>
  static JsonText array(const auto& items, Describe describe = {}) {
    const auto text_of = [&](const auto& item) { return JsonText(std::invoke(describe, item)).text_; };
    return verbatim("[" + join(items, text_of, ",") + "]");
  }

  static JsonText object() { return verbatim("{}"); }
  /// An object with the keys of a map, and what `describe` makes of each value.
  template <class Describe = std::identity>
  static JsonText object(const auto& map, Describe describe = {}) {
    JsonText json = object();
    for (const auto& [key, value] : map) json.set(key, describe(value));
    return json;
  }
  /// Adds a member to an object.
  JsonText& set(std::string_view key, const auto& value) { return append_member(key, JsonText(value)); }

  const std::string& str() const { return text_; }

 private:
  static JsonText verbatim(std::string text);
  JsonText& append_member(std::string_view key, const JsonText& value);

  std::string text_ = "null";
};

}  // namespace lowbeam::formats
