#include "engine/resident_weights.h"

#include <algorithm>

#include "backends/cpu/weights/preparation.h"
#include "passes/lower/prepare_weights.h"

namespace lowbeam {

WeightSource prepared_weights(const ir::Graph& preparation, const ir::Weights& originals, int threads,
                              const NarrowWeights& narrow) {
  ir::PerValue<bool> is_deferred(preparation);
  const auto deferred = [&](ir::Value node) -> bool { return is_deferred[node]; };
  for (const ir::Value node : preparation.nodes) {
    is_deferred[node] = narrow.contains(ir::weight_name(node)) || std::ranges::any_of(node.inputs(), deferred) ||
                        (node.is<ir::Concat>() && passes::weights_within(node).size() == node.inputs().size());
  }
  const std::vector<Tensor> at_once =
      cpu::run_preparation(passes::with_outputs_where(preparation, std::not_fn(deferred)), originals, threads);
  std::map<size_t, Tensor> ready;
  for (size_t i = 0; i < preparation.outputs.size(); ++i) {
    if (!deferred(preparation.outputs[i])) ready.emplace(i, at_once[ready.size()]);
  }
  return [&preparation, &originals, &narrow, threads, ready = std::move(ready)](const ir::Weight& weight) {
    const size_t index = passes::prepared_index(weight);
    if (ready.contains(index)) return ready.at(index);
    const ir::Graph part = passes::extract_subgraph({preparation.outputs[index]});
    ir::Weights needed;
    for (const ir::Value node : part.nodes) {
      const std::string name = ir::weight_name(node);
      if (!name.empty()) needed.emplace(name, narrow.contains(name) ? narrow.at(name).unpacked() : originals.at(name));
    }
    return cpu::run_preparation(part, needed, threads)[0];
  };
}

ResidentWeights::ResidentWeights(WeightStore& store, ir::Graph preparation, const ir::Weights& originals, int threads,
                                 const NarrowWeights& narrow)
    : store_(store), preparation_(std::move(preparation)), threads_(threads) {
  for (size_t i = 0; i < store.size(); ++i) {
    if (!store.can_read_back(i)) continue;
    for (const std::string& name : passes::weights_within(preparation_of(i))) recoverable_.emplace(name, i);
  }
  for (const auto& [name, tensor] : originals) {
    if (!recoverable_.contains(name)) kept_.emplace(name, store.kept_copy(tensor));
  }
  for (const auto& [name, tensor] : narrow) {
    if (!recoverable_.contains(name)) kept_.emplace(name, store.kept_copy(tensor.unpacked()));
  }
}

Tensor ResidentWeights::original(const std::string& name) const {
  if (kept_.contains(name)) return kept_.at(name);
  const size_t index = recoverable_.at(name);
  return passes::restore_original(name, preparation_of(index), store_.read_back(index));
}

void ResidentWeights::replace(const ir::Weights& fresh) {
  const std::map<size_t, Tensor> prepared = prepare_again(fresh);
  for (const auto& [name, tensor] : fresh) {
    if (kept_.contains(name)) kept_.at(name) = store_.kept_copy(tensor);
  }
  for (size_t i = 0; i < store_.size(); ++i) {
    const auto elements = prepared.find(passes::prepared_index(store_.weight(i)));
    if (elements != prepared.end()) store_.set(i, elements->second);
  }
}

std::map<size_t, Tensor> ResidentWeights::prepare_again(ir::Weights fresh) const {
  ir::PerValue<bool> is_stale(preparation_);
  const auto stale = [&](ir::Value node) -> bool { return is_stale[node]; };
  for (const ir::Value node : preparation_.nodes) {
    is_stale[node] = fresh.contains(ir::weight_name(node)) || std::ranges::any_of(node.inputs(), stale);
  }
  const ir::Graph part = passes::with_outputs_where(preparation_, stale);
  for (const ir::Value node : part.nodes) {
    const std::string name = ir::weight_name(node);
    if (!name.empty() && !fresh.contains(name)) fresh.emplace(name, original(name));
  }
  const std::vector<Tensor> outputs = cpu::run_preparation(part, fresh, threads_);
  std::map<size_t, Tensor> numbered;
  for (size_t i = 0; i < preparation_.outputs.size(); ++i) {
    if (stale(preparation_.outputs[i])) numbered.emplace(i, outputs[numbered.size()]);
  }
  return numbered;
}

ir::Value ResidentWeights::preparation_of(size_t index) const {
  return preparation_.outputs[passes::prepared_index(store_.weight(index))];
}

}  // namespace lowbeam
