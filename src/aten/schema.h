#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// The names and defaults of an operator's arguments, which files leave out. It is written as
///
///     add.Tensor | add.Scalar (self, other, alpha=1)
///
/// with PyTorch's names, in PyTorch's order, less the placement arguments. Types are left to the rule's parameters.
struct Schema {
  struct Parameter {
    std::string name;
    std::optional<formats::Argument> default_value;
  };

  std::string text;
  /// In full: "aten.add.Tensor", "aten.relu.default", "_operator.add".
  std::vector<std::string> targets;
  std::vector<Parameter> parameters;

  static Schema parse(std::string_view text);

  /// One argument of the call for each parameter. Throws at one that is missing, or that the schema lacks.
  std::vector<const formats::Argument*> bind(const formats::Call& call, size_t skipped_at_end = 0) const;
};

}  // namespace lowbeam::aten
