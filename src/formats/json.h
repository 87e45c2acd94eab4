// A thin wrapper around simdjson, whose header is too slow to include in every reader.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lowbeam::formats {

/// A value inside a `JsonDocument`. Reading it as the wrong type throws an error that names the field.
class Json {
 public:
  /// A field that is absent reads as null, and null has no fields, items or members.
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string_view, Json>> members() const;
  /// The key and value of an object with one member, which is how tagged unions are serialized.
  std::pair<std::string_view, Json> only_member() const;

  bool is_null() const;
  bool is_string() const;
  bool boolean() const;
  int64_t integer() const;
  std::vector<int64_t> integers() const;
  /// Also takes the strings "Infinity", "-Infinity" and "NaN".
  double real() const;
  std::string string() const;
  std::string string_or_empty() const { return is_null() ? "" : string(); }

 private:
  friend class JsonDocument;
  /// The bits of a simdjson element; zero for an absent field.
  using Element = std::array<uintptr_t, 2>;

  Json(Element element, std::string_view field) : element_(element), field_(field) {}
  template <class T>
  T get(std::string_view expected) const;

  Element element_;
  std::string_view field_;
};

class JsonDocument {
 public:
  /// `what` names the text in errors. Python's bare `Infinity` and `NaN` are read as strings.
  JsonDocument(std::string_view text, std::string_view what);

  Json root() const { return {root_, "the top level"}; }

 private:
  std::shared_ptr<void> document_;
  Json::Element root_{};
};

}  // namespace lowbeam::formats
