#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sym/expr.h"

namespace lowbeam::sym {

/// A value for each symbol: the sizes of one call.
class Bindings {
 public:
  void bind(const Atom& symbol, int64_t value);
  std::optional<int64_t> find(const Atom& symbol) const;

  /// Every symbol in the expression must be bound. Throws on overflow and on division by zero.
  int64_t evaluate(Expr expr) const;
  std::vector<int64_t> evaluate(std::span<const Expr> exprs) const;

  /// "batch = 2, length = 16", for the symbols in `expr`.
  std::string describe(Expr expr) const;

  bool operator==(const Bindings&) const = default;

 private:
  int64_t evaluate(const Atom& atom) const;

  std::vector<std::pair<const Atom*, int64_t>> values_;
};

}  // namespace lowbeam::sym
