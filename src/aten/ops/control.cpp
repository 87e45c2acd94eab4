// Branches and loops. Besides tensors they can carry Python ints, which are passed as int64 of rank 0.
#include <algorithm>
#include "aten/ops/families.h"
#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::aten {
namespace {

Array as_array(Builder& b, const Item& item) { return {b, read<Operand>(b, item).value}; }

/// Converts a carried value back to a size if `model` is one, and otherwise to a tensor.
Item like(const Item& model, Array value) {
  return model.as<Expr>() != nullptr ? Item(value.builder().data_size(value)) : Item(value);
}

Array as_condition(Builder& b, const Item& item) { return as_array(b, item).cast(DType::kBool).reshape({}); }

List joined(List front, const List& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

bool is_weight_or_constant(Value value) {
  while (ir::is_view(value.op())) value = value.input();
  return value.is<ir::Weight>() || value.is<ir::Constant>();
}

/// Returns the results of `branch` if `condition` holds, and otherwise `otherwise`. The operands are loop-carried even
/// though they never change. That keeps their users inside the loop, so they run only when the branch is taken.
List run_if(Array condition, const Subgraph& branch, const List& operands, const Arrays& otherwise) {
  Builder& b = condition.builder();
  std::vector<Value> initial = values_of(otherwise);
  initial.insert(initial.begin(), condition);
  map_tensors(operands,
              [&](Value operand) { return is_weight_or_constant(operand) ? operand : initial.emplace_back(operand); });
  List results;
  const std::vector<Value> last = b.loop(initial, [&](std::vector<Value> values) {
    size_t next = 1 + otherwise.size();
    results = branch(
        *map_tensors(operands, [&](Value operand) { return is_weight_or_constant(operand) ? operand : values[next++]; })
             .as<List>(),
        false);
    if (results.size() != otherwise.size()) fail("its branches must give {} results", otherwise.size());
    for (size_t i = 0; i < results.size(); ++i) {
      values[1 + i] = as_array(b, results[i]).conformed(otherwise[i].shape());
    }
    values[0] = b.constant({DType::kBool, false});
    return values;
  });
  for (size_t i = 0; i < results.size(); ++i) results[i] = like(results[i], {b, last[1 + i]});
  return results;
}

List cond(Site& site, const Item& predicate, const Subgraph& yes, const Subgraph& no, const List& operands) {
  Builder& b = site.builder();
  const Array condition = as_condition(b, predicate);
  if (const std::optional<double> known = condition.value().number()) return (*known != 0 ? yes : no)(operands, false);
  Arrays results;
  for (const ir::Type& type : site.result_types()) results.emplace_back(b, b.constant({type.dtype, 0}, type.shape));
  std::ranges::transform(run_if(condition, yes, operands, results), results.begin(),
                         [&](const Item& item) { return as_array(b, item); });
  return run_if(~condition, no, operands, results);
}

List while_loop(Builder& b, const Subgraph& test, const Subgraph& body, List carried, const List& extra) {
  const auto with_condition = [&](const List& items) {
    const List predicate = test(joined(items, extra), true);
    if (items.size() != carried.size() || predicate.size() != 1) fail("its graphs do not fit what it carries");
    std::vector<Value> values = {as_condition(b, predicate[0])};
    for (const Item& item : items) {
      values.push_back(as_array(b, item).conformed(as_array(b, carried[values.size() - 1]).shape()));
    }
    return values;
  };
  const auto as_items = [&](const std::vector<Value>& values) {
    List items;
    for (const Item& model : carried) items.push_back(like(model, {b, values[1 + items.size()]}));
    return items;
  };
  return as_items(b.loop(with_condition(carried), [&](const std::vector<Value>& values) {
    return with_condition(body(joined(as_items(values), extra), true));
  }));
}

Arrays scan(Site& site, const Subgraph& body, const Arrays& initial, const Arrays& sequences, const List& extra) {
  const std::vector<ir::Type> types = site.result_types();
  if (sequences.empty() || types.size() < initial.size()) fail("it needs a sequence, and a result for what it carries");
  Builder& b = site.builder();
  return for_each_position(b, sequences[0].size(0), false, initial, {types.begin() + std::ssize(initial), types.end()},
                           [&](const Arrays& state, Array position) {
                             List inputs(state.begin(), state.end());
                             for (const Array sequence : sequences) inputs.emplace_back(gather(sequence, {position}));
                             return read<Arrays>(b, body(joined(inputs, extra), true));
                           });
}

}  // namespace

void define_control(Operators& ops) {
  ops.define("higher_order.cond(pred, true_fn, false_fn, operands)",
             [](Site& site, const Item& predicate, const Subgraph& yes, const Subgraph& no, const List& operands) {
               return cond(site, predicate, yes, no, operands);
             });
  ops.define("higher_order.while_loop(cond_fn, body_fn, carried_inputs, additional_inputs)",
             [](Builder& b, const Subgraph& test, const Subgraph& body, const List& carried, const List& extra) {
               return while_loop(b, test, body, carried, extra);
             });
  ops.define("higher_order.scan(combine_fn, init, xs, additional_inputs)",
             [](Site& site, const Subgraph& body, const Arrays& initial, const Arrays& sequences, const List& extra) {
               return scan(site, body, initial, sequences, extra);
             });
  ops.define("higher_order.map_impl(f, xs, pos_args)",
             [](Site& site, const Subgraph& body, const Arrays& sequences, const List& extra) {
               return scan(site, body, {}, sequences, extra);
             });
}

}  // namespace lowbeam::aten
