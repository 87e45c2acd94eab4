// PyTorch has up to four forms of an operator: `add`, `add_`, `add.out`, and for a view, `permute_copy`. One rule
// serves them all.
#pragma once

#include <optional>

#include "aten/operators.h"

namespace lowbeam::aten {

/// A call matched to a rule.
struct Form {
  const Operator* op = nullptr;
  /// One argument for each parameter of the operator's schema.
  std::vector<const formats::Argument*> arguments;
  /// The arguments that the results are written to, if the call is in-place or has `out=`.
  std::vector<const formats::Argument*> written{};
  /// Whether this is the `_copy` form of a view operator.
  bool copies = false;
};

/// Returns nothing if the table lacks the operator. Throws if the arguments do not match its schema.
std::optional<Form> find_form(const Operators& table, const formats::Call& call);

/// Whether the call's name or arguments say that it writes to an argument.
bool writes_to_arguments(const formats::Call& call);

}  // namespace lowbeam::aten
