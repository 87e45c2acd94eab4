#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "sym/expr.h"

namespace lowbeam::aten {

/// Parses a size or condition as sympy's `srepr` writes it: `Add(Symbol('s7', integer=True), Integer(1))`. Throws on a
/// function that `sym::Expr` cannot express, such as one on floats.
sym::Expr parse_srepr(std::string_view text, const std::function<sym::Expr(const std::string&)>& symbol);

}  // namespace lowbeam::aten
