// Which values of a graph matter only at the tokens that are not padding.
#pragma once

#include <optional>
#include <vector>

#include "ir/array.h"

namespace lowbeam::passes {

/// Where a value has its sequences, and the tokens of each.
struct TokenAxes {
  int batch = 0;
  int token = 1;

  bool operator==(const TokenAxes&) const = default;
};

/// A node that ignores some tokens of an operand: a masked attention, a slice of tokens, or a product with a mask.
struct TokenReader {
  ir::Value node;
  /// What says which tokens; null for a slice. No product goes into it, so it can be computed first.
  ir::Value mask;
};

/// A token is live if any of the readers reads it, and padding otherwise.
struct Padding {
  /// [batch, length]
  ir::Shape tokens;
  std::vector<TokenReader> readers;
  /// Set for each value whose padding may be any finite numbers without changing an output.
  ir::PerValue<std::optional<TokenAxes>> ignored;
};

/// For the tokens of the first attention whose mask comes from the graph's inputs, if there is one.
std::optional<Padding> find_padding(const ir::Graph& graph);

/// The bools, which broadcast to [batch, length], that say which tokens a reader reads. `mask` stands for its own.
ir::Array tokens_read(ir::Builder& b, const Padding& padding, const TokenReader& reader, ir::Value mask);

}  // namespace lowbeam::passes
