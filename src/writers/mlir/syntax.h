// How MLIR spells types, numbers, strings and locations.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/text.h"
#include "ir/graph.h"

namespace lowbeam::mlir {

/// Integers are signless; the operations on them say how they are read.
std::string_view type_text(DType dtype);
/// "tensor<?x768xf32>"
std::string type_text(const ir::Type& type);

/// "1.000000000e+00 : f32"
std::string literal(Scalar value);
/// "dense<1.000000000e+00>": a tensor whose elements are all the same.
std::string splat(Scalar value);
/// "array<i64: 1, 2>"
std::string integer_array(const auto& numbers, std::string_view type = "i64") {
  const std::string list = bracketed(numbers);
  return fmt::format("array<{}{}{}>", type, numbers.empty() ? "" : ": ", list.substr(1, list.size() - 2));
}
std::string string_literal(std::string_view text);
std::string hexadecimal(std::string_view bytes);
/// Replaces each character that an identifier cannot hold.
std::string identifier(std::string_view name);

/// " loc(...)", or nothing if the origin is unknown.
std::string location(const ir::Origin& origin);

}  // namespace lowbeam::mlir
