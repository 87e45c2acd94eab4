#include "ir/recurrent.h"

#include <algorithm>

#include "base/error.h"
#include "ir/high_level.h"
#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::ir {
namespace {

Array gate_projection(Array x, Array weight, const std::optional<Array>& bias = std::nullopt) {
  const Array product = matmul(x, weight.transpose());
  return bias ? product + *bias : product;
}

Arrays next_states(Cell cell, const Arrays& states, Array from_input, const CellWeights& weights) {
  if (std::ssize(states) != state_count(cell)) fail("it needs {} states, not {}", state_count(cell), states.size());
  const Array from_hidden = gate_projection(states[0], weights.hidden, weights.hidden_bias);
  const auto gate = [&](Array gates, int index) {
    const Expr width = sym::floor_div(gates.size(-1), gate_count(cell));
    return gates.slice(-1, index * width, width);
  };
  if (cell == Cell::kGru) {
    const auto opened = [&](int index) { return sigmoid(gate(from_input, index) + gate(from_hidden, index)); };
    const Array fresh = tanh(gate(from_input, 2) + opened(0) * gate(from_hidden, 2));
    return {(states[0] - fresh) * opened(1) + fresh};
  }
  const Array gates = from_input + from_hidden;
  if (cell != Cell::kLstm) return {cell == Cell::kTanh ? tanh(gates) : maximum(gates, 0)};
  const Array memory = sigmoid(gate(gates, 1)) * states[1] + sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
  const Array hidden = sigmoid(gate(gates, 3)) * tanh(memory);
  return {weights.projection ? gate_projection(hidden, *weights.projection) : hidden, memory};
}

}  // namespace

Arrays run_cell(Cell cell, Array x, const Arrays& states, const CellWeights& weights) {
  return next_states(cell, states, gate_projection(x, weights.input, weights.input_bias), weights);
}

Arrays run_direction(Cell cell, Array sequence, const Arrays& initial, const CellWeights& weights, bool backwards,
                     const std::optional<Array>& is_live) {
  const Array from_inputs = gate_projection(sequence, weights.input, weights.input_bias);
  const Type stack{sequence.dtype(), joined({sequence.size(0)}, initial[0].shape())};
  const auto step = [&](const Arrays& states, Array position) {
    Arrays next = next_states(cell, states, gather(from_inputs, {position}), weights);
    for (size_t i = 0; is_live && i < next.size(); ++i) {
      next[i] = where(gather(*is_live, {position}).unsqueeze(1), next[i], states[i]);
    }
    next.push_back(next[0]);
    return next;
  };
  return for_each_position(sequence.builder(), sequence.size(0), backwards, initial, {stack}, step);
}

Array reordered_gates(Array gates, int axis, const Axes& order) {
  if (std::ranges::is_sorted(order)) return gates;
  const Expr width = sym::floor_div(gates.size(axis), std::ssize(order));
  Arrays parts;
  for (const int gate : order) parts.push_back(gates.slice(axis, gate * width, width));
  return concat(parts, axis);
}

Array define(const Recurrent& op, const Arrays& in) {
  const int states = state_count(op.cell);
  std::vector<Arrays> results(states + 1);
  for (int direction = 0; direction < in[2].size(0).constant_term(); ++direction) {
    const auto own = [&](Array all, int axis) {
      return reordered_gates(all.at(0, direction), axis, inverse_of(op.gates));
    };
    CellWeights weights{own(in[2], 0), own(in[3], 0)};
    if (in.size() > 4) weights.input_bias = own(in[4], 1).at(0, 0), weights.hidden_bias = own(in[4], 1).at(0, 1);
    Arrays initial;
    for (int i = 0; i < states; ++i) initial.push_back(in[1].at(0, i).at(0, direction));
    const Arrays last = run_direction(op.cell, in[0], initial, weights, direction == 1);
    results[0].push_back(last.back());
    for (int i = 0; i < states; ++i) results[1 + i].push_back(last[i].unsqueeze(0));
  }
  Arrays parts;
  for (const Arrays& directions : results) parts.push_back(concat(directions, -1));
  return concat(parts, 0);
}

}  // namespace lowbeam::ir
