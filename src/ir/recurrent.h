// Recurrent layers, as loops over their steps.
#pragma once

#include <optional>

#include "ir/array.h"

namespace lowbeam::ir {

/// The weights of one direction of one layer, with their gates in PyTorch's order.
struct CellWeights {
  Array input;
  Array hidden;
  std::optional<Array> input_bias{};
  std::optional<Array> hidden_bias{};
  /// What an LSTM may multiply its hidden state by.
  std::optional<Array> projection{};
};

/// The states after one step.
Arrays run_cell(Cell cell, Array x, const Arrays& states, const CellWeights& weights);

/// Returns the final states, followed by the sequence of hidden states. `is_live` is [steps, batch], and says which
/// steps change a sequence's states.
Arrays run_direction(Cell cell, Array sequence, const Arrays& initial, const CellWeights& weights, bool backwards,
                     const std::optional<Array>& is_live = std::nullopt);

/// Picks the gates of a `Recurrent`'s weight or bias in this order. They are along `axis`.
Array reordered_gates(Array gates, int axis, const Axes& order);

}  // namespace lowbeam::ir
