#include "writers/mlir/syntax.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <cstring>

namespace lowbeam::mlir {

std::string_view type_text(DType dtype) {
  constexpr std::array<std::string_view, kAllDTypes.size()> kNames = {
      "i1", "i8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "i16", "i32", "i64", "f8E4M3FN", "f8E5M2"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string type_text(const ir::Type& type) {
  std::string text = "tensor<";
  for (const ir::Expr size : type.shape) text += (size.is_constant() ? size.str() : "?") + "x";
  return text.append(type_text(type.dtype)) + ">";
}

std::string literal(Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::kBool) return value.to_integer() != 0 ? "true" : "false";
  if (!is_float(dtype)) return fmt::format("{} : {}", value.to_integer(), type_text(dtype));
  if (std::isfinite(value.to_double())) {
    return fmt::format("{:.{}e} : {}", value.to_double(), dtype == DType::kF64 ? 16 : 8, type_text(dtype));
  }
  uint64_t bits = 0;
  std::memcpy(&bits, value.data(), size_of(dtype));
  return fmt::format("0x{:X} : {}", bits, type_text(dtype));
}

std::string splat(Scalar value) {
  if (value.dtype() == DType::kU64) return fmt::format("dense<{}>", static_cast<uint64_t>(value.to_integer()));
  const std::string text = literal(value);
  return fmt::format("dense<{}>", text.substr(0, text.find(' ')));
}

std::string string_literal(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    result += c < 0x20 || c >= 0x7F || c == '"' || c == '\\' ? fmt::format("\\{:02X}", c)
                                                             : std::string(1, static_cast<char>(c));
  }
  return result + "\"";
}

std::string hexadecimal(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string digits(2 * bytes.size(), '0');
  for (size_t i = 0; i < bytes.size(); ++i) {
    digits[2 * i] = kDigits[static_cast<uint8_t>(bytes[i]) >> 4];
    digits[2 * i + 1] = kDigits[static_cast<uint8_t>(bytes[i]) & 15];
  }
  return digits;
}

std::string identifier(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string result = name.empty() || !is_letter(name.front()) ? "_" : "";
  for (const char c : name) result += is_letter(c) || (c >= '0' && c <= '9') || c == '.' ? c : '_';
  return result;
}

std::string location(const ir::Origin& origin) {
  if (origin.op.empty()) return "";
  const std::string name = string_literal(origin.module.empty() ? origin.op : origin.op + " in " + origin.module);
  const size_t colon = origin.line.rfind(':');
  int line = 0;
  if (colon != std::string::npos) {
    std::from_chars(origin.line.data() + colon + 1, origin.line.data() + origin.line.size(), line);
  }
  return line <= 0 ? fmt::format(" loc({})", name)
                   : fmt::format(" loc({}({}:{}:0))", name, string_literal(origin.line.substr(0, colon)), line);
}

}  // namespace lowbeam::mlir
