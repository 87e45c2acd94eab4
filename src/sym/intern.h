// The shared storage behind expressions. Private to this folder, and to the fuzzers.
#pragma once

#include "sym/expr.h"

namespace lowbeam::sym {

struct Sum {
  std::vector<Term> terms;
  Range range;
};

/// The cost of these terms for `WorkLimit`: one step per term and per factor.
int64_t steps_in(std::span<const Term> terms);

/// `terms` are in canonical order, distinct, and not zero.
const Sum* intern_sum(std::vector<Term> terms);

Expr intern_symbol(std::string name, Range range);

/// Interns the operation without simplifying it.
Expr intern_operation(Atom::Kind kind, Expr left, Expr right, Range range);

/// Frees every interned expression, for a process that parses millions of unrelated texts. Every expression that is not
/// a constant dangles afterwards.
void forget_all_expressions();

/// A total order on atoms that does not depend on when they were made, so that printing is repeatable.
bool precedes(const Atom* a, const Atom* b);

std::string operation_text(Atom::Kind kind, Expr left, Expr right);

}  // namespace lowbeam::sym
