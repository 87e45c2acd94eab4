#include "backends/cpu/weights/streamed_weights.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/weights/packing.h"
#include "base/error.h"
#include "base/text.h"
#include "passes/lower/prepare_weights.h"
#include "reference/evaluate.h"

namespace lowbeam::cpu {
namespace {

/// An upper bound on the memory that evaluating a recipe allocates.
int64_t bytes_made_by(const ir::Graph& recipe) {
  int64_t bytes = 0;
  for (const ir::Value node : recipe.nodes) {
    const bool is_view = node.is<ir::Weight>() || node.is<ir::Permute>() || node.is<ir::Broadcast>() ||
                         (node.is<ir::Reshape>() && node.input().is<ir::Weight>());
    if (!is_view) bytes = checked_add(bytes, node.type().size_in_bytes().constant_term());
  }
  return bytes;
}

/// The bytes of a large weight that is stored exactly as steps read it. Reading an embedding table in place touches
/// only the rows that are looked up.
std::optional<Bytes> place_in_file(const WeightBuffer& buffer, ir::Value prepared, const ir::Weights& originals) {
  constexpr int64_t kLarge = 1 << 20;
  if (prepared.is<ir::Reshape>()) prepared = prepared.input();
  if (buffer.layout != Layout::kDense || !prepared.is<ir::Weight>()) return std::nullopt;
  const Tensor& original = originals.at(prepared.as<ir::Weight>()->name);
  const bool suits = original.is_dense() && original.dense_size() >= kLarge;
  return suits ? std::optional(original.bytes()) : std::nullopt;
}

}  // namespace

StreamedWeights::StreamedWeights(const Plan& plan, const ir::Graph& preparation, ir::Weights originals, int64_t limit)
    : plan_(plan), originals_(std::move(originals)), limit_(limit), smallest_first_(plan.weights.size()) {
  for (const auto& [name, original] : originals_) files_.add(original.bytes());
  int64_t most_made = 0;
  for (const WeightBuffer& buffer : plan.weights) {
    const ir::Value prepared = preparation.outputs[passes::prepared_index(buffer.weight)];
    const std::optional<Bytes> place = place_in_file(buffer, prepared, originals_);
    entries_.push_back({.recipe = passes::extract_subgraph({prepared}),
                        .size = place ? 0 : stored_size(plan, buffer),
                        .memory = place.value_or(Bytes())});
    most_made = std::max(most_made, bytes_made_by(entries_.back().recipe));
  }
  std::iota(smallest_first_.begin(), smallest_first_.end(), 0);
  std::ranges::stable_sort(smallest_first_, {}, [&](int weight) { return entries_[weight].size; });

  int64_t window = 0;
  for (const std::vector<int>& weights : plan.weights_of_steps) {
    const auto add = [&](int64_t sum, int weight) { return checked_add(sum, entries_[weight].size); };
    window = std::max(window, std::accumulate(weights.begin(), weights.end(), int64_t{0}, add));
  }
  working_bytes_ = checked_add(window, most_made);
  if (working_bytes_ > limit) {
    fail("the memory limit is {}, but the weights of one step take {}; raise the limit", in_byte_units(limit),
         in_byte_units(working_bytes_));
  }
  window_ = Bytes::allocate(window);
}

void StreamedWeights::leave_room_for(int64_t bytes) {
  if (bytes == room_left_for_) return;
  int64_t spare = limit_ - working_bytes_ - bytes;
  if (spare < 0) {
    fail(
        "the memory limit is {}, but the values of this call take {}, and the weights of one step {}; raise the limit, "
        "or give smaller inputs",
        in_byte_units(limit_), in_byte_units(bytes), in_byte_units(working_bytes_));
  }
  for (const int weight : smallest_first_) {
    Entry& entry = entries_[weight];
    spare -= entry.size;
    entry.is_worth_keeping = spare >= 0;
    if (!entry.is_worth_keeping) entry.memory = {};
  }
  room_left_for_ = bytes;
}

void StreamedWeights::fetch(std::span<const int> weights, std::span<std::byte*> buffers, PoolHandle& pool) {
  for (const Bytes& place : last_read_) place.give_back_pages();
  last_read_.clear();
  int64_t used = 0;
  for (const int weight : weights) {
    Entry& entry = entries_[weight];
    Bytes memory = entry.memory;
    if (memory.data() == nullptr) {
      memory = entry.is_worth_keeping ? Bytes::allocate(entry.size) : window_.slice(used, entry.size);
      used += entry.size;
      pack(weight, memory, pool);
      if (entry.is_worth_keeping) entry.memory = memory;  // only now, as packing may be interrupted
    }
    if (memory.is_mapped_file()) last_read_.push_back(memory);
    buffers[plan_.weights[weight].buffer] = memory.data();
  }
}

void StreamedWeights::pack(int weight, const Bytes& memory, PoolHandle& pool) const {
  const ir::Graph& recipe = entries_[weight].recipe;
  store(plan_, plan_.weights[weight], reference::evaluate(recipe, {}, originals_).front(), memory, pool);
  for (const ir::Value node : recipe.nodes) {
    if (const auto* original = node.as<ir::Weight>()) originals_.at(original->name).bytes().give_back_pages();
  }
}

}  // namespace lowbeam::cpu
