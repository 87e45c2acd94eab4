#include "aten/ops/control.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// Computes the next state from the current one, and from the gate projections of the input and the hidden state.
using Cell = Arrays (*)(const Arrays& state, Array from_input, Array from_hidden);

Array gate(Array gates, int index, int count) {
  const Expr width = sym::floor_div(gates.size(-1), count);
  return gates.slice(-1, index * width, width);
}

Arrays lstm_cell(const Arrays& state, Array from_input, Array from_hidden) {
  if (state.size() != 2) fail("it needs a hidden state and a cell state");
  const Array gates = from_input + from_hidden;
  const Array memory = sigmoid(gate(gates, 1, 4)) * state[1] + sigmoid(gate(gates, 0, 4)) * tanh(gate(gates, 2, 4));
  return {sigmoid(gate(gates, 3, 4)) * tanh(memory), memory};
}

Arrays gru_cell(const Arrays& state, Array from_input, Array from_hidden) {
  const auto opened = [&](int index) { return sigmoid(gate(from_input, index, 3) + gate(from_hidden, index, 3)); };
  const Array fresh = tanh(gate(from_input, 2, 3) + opened(0) * gate(from_hidden, 2, 3));
  return {(state[0] - fresh) * opened(1) + fresh};
}

Arrays tanh_cell(const Arrays& /*state*/, Array from_input, Array from_hidden) {
  return {tanh(from_input + from_hidden)};
}
Arrays relu_cell(const Arrays& /*state*/, Array from_input, Array from_hidden) {
  return {maximum(from_input + from_hidden, 0)};
}

Array gate_projection(Array x, Array weight, const MaybeArray& bias) {
  const Array product = matmul(x, weight.transpose());
  return bias ? product + *bias : product;
}

/// Runs one direction of one layer. Returns the final state, followed by the sequence of hidden states. `weights` holds
/// w_ih and w_hh, then optionally b_ih and b_hh, then optionally an LSTM's projection. `is_live` is [steps, batch], and
/// says which steps change a sequence's state.
Arrays run_layer(Cell cell, Array sequence, const Arrays& initial, std::span<const Array> weights, bool has_biases,
                 bool backwards, const MaybeArray& is_live) {
  const auto bias = [&](size_t index) { return has_biases ? MaybeArray(weights[index]) : std::nullopt; };
  const Array from_inputs = gate_projection(sequence, weights[0], bias(2));
  const ir::Type stack{sequence.dtype(), ir::joined({sequence.size(0)}, initial[0].shape())};
  return for_each_position(
      sequence.builder(), sequence.size(0), backwards, initial, {stack}, [&](const Arrays& state, Array position) {
        Arrays next = cell(state, gather(from_inputs, {position}), gate_projection(state[0], weights[1], bias(3)));
        if (weights.size() % 2 == 1) next[0] = gate_projection(next[0], weights.back(), std::nullopt);
        for (size_t i = 0; is_live && i < next.size(); ++i) {
          next[i] = where(gather(*is_live, {position}).unsqueeze(1), next[i], state[i]);
        }
        next.push_back(next[0]);
        return next;
      });
}

/// Returns the last layer's outputs, followed by the final states of all layers.
Arrays run_layers(Cell cell, Array sequence, const Arrays& initial, const Arrays& weights, bool has_biases,
                  int64_t layers, int64_t directions, const MaybeArray& is_live = {}) {
  const int64_t each = layers < 1 ? 0 : std::ssize(weights) / layers / directions;
  if (initial.empty() || each < (has_biases ? 4 : 2)) fail("it lacks a state or some of its weights");
  std::vector<Arrays> finals(initial.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Arrays outputs;
    for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
      Arrays state;
      for (const Array all : initial) state.push_back(all.at(0, index));
      const Arrays results = run_layer(cell, sequence, state, std::span(weights).subspan(index * each, each),
                                       has_biases, !outputs.empty(), is_live);
      for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(results[i]);
      outputs.push_back(results.back());
    }
    sequence = concat(outputs, -1);
  }
  Arrays results = {sequence};
  for (const Arrays& states : finals) results.push_back(stack(states, 0));
  return results;
}

void require_no_dropout(double dropout, bool trains, int64_t layers) {
  if (trains && dropout != 0 && layers > 1) fail("dropout is active; call model.eval() before exporting");
}

}  // namespace

void define_recurrent(Operators& ops) {
  const auto define = [&](std::string_view name, Cell cell) {
    ops.define(
        fmt::format("{}.input(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)",
                    name),
        [=](Array x, const Arrays& state, const Arrays& weights, bool has_biases, int64_t layers, double dropout,
            bool trains, bool goes_both_ways, bool batch_first) {
          require_no_dropout(dropout, trains, layers);
          Arrays results = run_layers(cell, batch_first ? x.transpose(0, 1) : x, state, weights, has_biases, layers,
                                      goes_both_ways ? 2 : 1);
          if (batch_first) results[0] = results[0].transpose(0, 1);
          return results;
        });
    // A packed sequence has the rows of each step together. They are padded, run, and packed again.
    ops.define(
        fmt::format("{}.data(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)",
                    name),
        [=](Array rows, Array counts, const Arrays& state, const Arrays& weights, bool has_biases, int64_t layers,
            double dropout, bool trains, bool goes_both_ways) {
          require_no_dropout(dropout, trains, layers);
          const Array sequence = arange(rows.builder(), state.at(0).size(1));
          const Array is_live = sequence < counts.unsqueeze(1);
          const Array starts = counts.scan(ReduceKind::kSum, 0) - counts;
          const Array padded = gather(rows, {where(is_live, starts.unsqueeze(1) + sequence, 0)});
          Arrays results =
              run_layers(cell, padded, state, weights, has_biases, layers, goes_both_ways ? 2 : 1, is_live);
          results[0] = gather(results[0].merge(0, 2), {is_live.flatten().argsort(0, true, rows.size(0))});
          return results;
        });
    ops.define(fmt::format("{}_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", name),
               [=](Array x, const Arrays& state, Array input_weight, Array hidden_weight, MaybeArray input_bias,
                   MaybeArray hidden_bias) {
                 if (state.empty()) fail("it needs a state");
                 return cell(state, gate_projection(x, input_weight, input_bias),
                             gate_projection(state[0], hidden_weight, hidden_bias));
               });
  };
  define("lstm", lstm_cell);
  define("gru", gru_cell);
  define("rnn_tanh", tanh_cell);
  define("rnn_relu", relu_cell);
}

}  // namespace lowbeam::aten
