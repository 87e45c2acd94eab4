#pragma once

#include <functional>
#include <string_view>

#include "base/scanner.h"
#include "sym/expr.h"

namespace lowbeam::sym {

/// Resolves a name, or throws. It may consume what follows the name, such as `.size()[0]`.
using NameReader = std::function<Expr(std::string_view name)>;

/// Reads one expression in Python's syntax: integers, names, `+ - * // % **`, `min`, `max`, `abs`, comparisons,
/// `and`, `or` and `not`; and `/` and decimals, as exact fractions, with `math.floor`, `ceil` and `trunc`.
/// It stops at the first token that cannot continue it.
Expr parse(Scanner& scanner, const NameReader& read_name);

}  // namespace lowbeam::sym
