#include "formats/json_text.h"

#include <fmt/core.h>

#include <cmath>

namespace lowbeam::formats {

JsonText::JsonText(double number) : text_(fmt::format("{}", number)) {
  if (std::isnan(number)) {
    text_ = "NaN";
  } else if (std::isinf(number)) {
    text_ = number < 0 ? "-Infinity" : "Infinity";
  } else if (text_.find_first_of(".e") == std::string::npos) {
    text_ += ".0";
  }
}

JsonText JsonText::verbatim(std::string text) {
  JsonText json;
  json.text_ = std::move(text);
  return json;
}

JsonText& JsonText::append_member(std::string_view key, const JsonText& value) {
  text_.pop_back();
  text_ += fmt::format("{}{}:{}}}", text_ == "{" ? "" : ",", json_string(key), value.text_);
  return *this;
}

}  // namespace lowbeam::formats
