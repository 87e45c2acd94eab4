// An analysis that finds the values whose padding tokens cannot affect any output.
#pragma once

#include <optional>
#include <vector>

#include "ir/array.h"

namespace lowbeam::passes {

/// The batch axis and the token axis of a value.
struct TokenAxes {
  int batch = 0;
  int token = 1;

  bool operator==(const TokenAxes&) const = default;
};

/// A node that ignores some tokens of an operand: a masked attention, a slice of tokens, or a multiplication by a mask.
struct TokenReader {
  ir::Value node;
  /// Selects the tokens that are read; null for a slice. It depends on no matmul, so it can be computed first.
  ir::Value mask;
};

/// A token is live if any of the readers reads it, and padding otherwise.
struct Padding {
  /// [batch, length]
  ir::Shape tokens;
  std::vector<TokenReader> readers;
  /// Set for each value whose padding can be replaced by any finite numbers without changing an output.
  ir::PerValue<std::optional<TokenAxes>> ignored;
};

/// Analyses the tokens of the first attention whose mask depends on the graph's inputs, if there is one.
std::optional<Padding> find_padding(const ir::Graph& graph);

/// Builds a bool mask of the tokens that `reader` reads, which broadcasts to [batch, length]. `mask` is the copy of
/// `reader.mask` in the graph being built.
ir::Array tokens_read(ir::Builder& b, const Padding& padding, const TokenReader& reader, ir::Value mask);

}  // namespace lowbeam::passes
