// PyTorch has up to four forms of an operator: `add`, `add_`, `add.out`, and for a view, `permute_copy`. One rule
// serves them all.
#pragma once

#include <optional>

#include "aten/operators.h"

namespace lowbeam::aten {

/// How a call is served by a rule.
struct Form {
  const Operator* op = nullptr;
  /// One for each of its parameters.
  std::vector<const formats::Argument*> arguments;
  /// The arguments that get the results, if the call is in place or has `out=`.
  std::vector<const formats::Argument*> written{};
  /// Whether the result is a copy even though the rule is a view's.
  bool copies = false;
};

/// Nothing if the table has no such operator. Throws if it has, and the arguments do not suit it.
std::optional<Form> find_form(const Operators& table, const formats::Call& call);

/// Whether the call's name or arguments say that it writes to an argument.
bool writes_to_arguments(const formats::Call& call);

}  // namespace lowbeam::aten
