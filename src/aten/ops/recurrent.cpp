#include "ir/recurrent.h"

#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

using ir::Cell;

/// For each direction, `weights` holds w_ih and w_hh, then optionally b_ih and b_hh, then optionally a projection.
struct LayerWeights {
  std::span<const Array> weights;
  int64_t directions;
  bool has_biases;

  size_t count() const { return weights.size() / directions; }
  bool has_projection() const { return count() % 2 == 1; }

  ir::CellWeights of(int64_t direction) const {
    const std::span own = weights.subspan(direction * count(), count());
    const auto optional = [&](bool is_there, size_t i) { return is_there ? MaybeArray(own[i]) : std::nullopt; };
    return {own[0], own[1], optional(has_biases, 2), optional(has_biases, 3), optional(has_projection(), count() - 1)};
  }
};

/// Each of the states is [directions, batch, width]. Returns the outputs, followed by the final states.
Arrays run_plain_layer(Cell cell, Array sequence, const Arrays& initial, const LayerWeights& weights) {
  Builder& b = sequence.builder();
  std::vector<Arrays> stacks(weights.has_biases ? 3 : 2);
  for (int64_t direction = 0; direction < weights.directions; ++direction) {
    const ir::CellWeights own = weights.of(direction);
    stacks[0].push_back(own.input);
    stacks[1].push_back(own.hidden);
    if (own.input_bias && own.hidden_bias) stacks[2].push_back(ir::stack({*own.input_bias, *own.hidden_bias}, 0));
  }
  if (sequence.rank() != 3) fail("its input must have 3 axes");
  const Expr steps = sequence.size(0);
  const Shape state = {weights.directions, sequence.size(1), stacks[1][0].size(-1)};
  Arrays states;
  for (const Array given : initial) states.push_back(given.conformed(state));
  std::vector<Value> inputs = {conform(b, sequence, {steps, state[1], stacks[0][0].size(-1)}), stack(states, 0)};
  for (const Arrays& parts : stacks) inputs.push_back(stack(parts, 0));
  const Array all(b, b.emit(ir::Recurrent{cell, ir::all_axes(gate_count(cell))}, inputs));
  Arrays results = {all.slice(0, 0, steps)};
  for (int i = 0; i < std::ssize(initial); ++i) {
    results.push_back(all.at(0, steps + i).regroup(1, 1, {state[0], state[2]}).transpose(0, 1));
  }
  return results;
}

/// The same for any layer. `is_live` is as for `ir::run_direction`.
Arrays run_layer(Cell cell, Array sequence, const Arrays& initial, const LayerWeights& weights,
                 const MaybeArray& is_live) {
  if (!is_live && !weights.has_projection()) return run_plain_layer(cell, sequence, initial, weights);
  Arrays outputs;
  std::vector<Arrays> finals(initial.size());
  for (int64_t direction = 0; direction < weights.directions; ++direction) {
    Arrays states;
    for (const Array all : initial) states.push_back(all.at(0, direction));
    const Arrays last = run_direction(cell, sequence, states, weights.of(direction), direction == 1, is_live);
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(last[i]);
    outputs.push_back(last.back());
  }
  Arrays results = {concat(outputs, -1)};
  for (const Arrays& states : finals) results.push_back(stack(states, 0));
  return results;
}

/// Returns the last layer's outputs, followed by the final states of all layers.
Arrays run_layers(Cell cell, Array sequence, const Arrays& initial, const Arrays& weights, bool has_biases,
                  int64_t layers, int64_t directions, const MaybeArray& is_live = {}) {
  const int64_t each = layers < 1 ? 0 : std::ssize(weights) / layers / directions;
  if (initial.empty() || each < (has_biases ? 4 : 2)) fail("it lacks a state or some of its weights");
  std::vector<Arrays> finals(initial.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Arrays states;
    for (const Array all : initial) states.push_back(all.slice(0, layer * directions, directions));
    const std::span own = std::span(weights).subspan(layer * directions * each, directions * each);
    const Arrays results = run_layer(cell, sequence, states, {own, directions, has_biases}, is_live);
    sequence = results[0];
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(results[1 + i]);
  }
  Arrays results = {sequence};
  for (const Arrays& states : finals) results.push_back(concat(states, 0));
  return results;
}

void require_no_dropout(double dropout, bool trains, int64_t layers) {
  if (trains && dropout != 0 && layers > 1) fail("dropout is active; call model.eval() before exporting");
}

}  // namespace

void define_recurrent(Operators& ops) {
  for (const Cell cell : {Cell::kLstm, Cell::kGru, Cell::kTanh, Cell::kRelu}) {
    const std::string_view name = lowbeam::name_of(cell);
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
                 return run_cell(cell, x, state, {input_weight, hidden_weight, input_bias, hidden_bias});
               });
  }
}

}  // namespace lowbeam::aten
