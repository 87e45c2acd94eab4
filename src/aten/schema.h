#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// The names and defaults of an operator's parameters. Exported programs omit arguments that have their default. The
/// syntax lists the overloads that share a rule, and then the parameters:
///
///     add.Tensor | add.Scalar (self, other, alpha=1)
///
/// Use PyTorch's names, in PyTorch's order, and omit `device`, `layout`, `memory_format`, `pin_memory` and
/// `non_blocking`. A schema has no types, because the rule's C++ parameters give them.
struct Schema {
  struct Parameter {
    std::string name;
    std::optional<formats::Argument> default_value;
  };

  std::string text;
  /// The qualified names: "aten.add.Tensor", "aten.relu.default", "_operator.add".
  std::vector<std::string> targets;
  std::vector<Parameter> parameters;

  static Schema parse(std::string_view text);

  /// Returns the call's argument for each parameter. Throws if an argument is missing or unknown.
  std::vector<const formats::Argument*> bind(const formats::Call& call, size_t skipped_at_end = 0) const;
};

}  // namespace lowbeam::aten
