#include "backends/cpu/session.h"

#include <chrono>

#include "base/error.h"

namespace lowbeam::cpu {

Session::Session(const Plan& plan)
    : plan_(plan),
      arenas_(plan.segments.size()),
      outputs_(plan.output_count),
      sizes_(plan.sizes.size()),
      buffers_(plan.buffers.size()) {
  // Steps only ever read these.
  for (const auto& [buffer, value] : plan.constants) {
    buffers_[buffer] = static_cast<std::byte*>(const_cast<void*>(value.data()));
  }
}

void Session::resize(int segment, WeightSupply& weights) {
  Arena& arena = arenas_[segment];
  arena.laid_out_for.reset();  // so that a failure below is not taken for success by the next call
  for (size_t i = plan_.size_bounds[segment]; i < plan_.size_bounds[segment + 1]; ++i) {
    sizes_[i] = bindings_.evaluate(plan_.sizes[i]);
  }
  std::vector<int64_t> offsets(buffers_.size(), -1);
  const int64_t needed = plan_.segments[segment].memory.lay_out(bindings_, offsets);
  int64_t wanted = std::max(needed, arena.bytes.size());
  for (const int buffer : plan_.segments[segment].outputs) {
    const ir::Type& type = plan_.buffers[buffer].type;
    const int64_t count = element_count(bindings_.evaluate(type.shape));
    wanted = checked_add(wanted, checked_mul(count, size_of(type.dtype) * OutputMemory::kBlocks));
  }
  weights.leave_room_for(checked_add(footprint_ - arena.footprint, wanted));
  footprint_ += wanted - arena.footprint;
  arena.footprint = wanted;
  if (arena.bytes.data() == nullptr || needed > arena.bytes.size()) {
    arena.bytes = {};
    arena.bytes = Bytes::allocate(needed);
  }
  for (size_t buffer = 0; buffer < offsets.size(); ++buffer) {
    if (offsets[buffer] >= 0) buffers_[buffer] = arena.bytes.data() + offsets[buffer];
  }
  arena.laid_out_for = bindings_;
}

int Session::run_segment(int index, WeightSupply& weights, PoolHandle& pool, std::span<double> step_seconds) {
  using Clock = std::chrono::steady_clock;
  const plan::Segment& segment = plan_.segments[index];
  const Frame frame{plan_.kernels, sizes_, buffers_, pool, scratch_};
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Clock::time_point start = step_seconds.empty() ? Clock::time_point() : Clock::now();
    weights.fetch(plan_.weights_of_steps[i], buffers_, pool);
    try {
      plan_.steps[i]->run(frame);
    } catch (const Error& error) {
      fail("{}: {}", plan_.infos[i].origin.str(), error.what());
    }
    if (!step_seconds.empty()) step_seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
  }
  pool.check_interruption();  // a loop may have no step that does
  weights.fetch(plan_.weights_of_steps[plan_.steps.size() + index], buffers_, pool);
  if (!segment.predicate) return index + 1;
  const plan::View& predicate = *segment.predicate;
  return segment.next_segment(
      buffers_[predicate.buffer] + bindings_.evaluate(predicate.offset) * size_of(predicate.dtype), bindings_);
}

std::vector<Tensor> Session::run(WeightSupply& weights, PoolHandle& pool, const plan::Call& call) {
  const std::span<const Tensor> inputs = call.inputs;
  bindings_ = call.sizes;
  scratch_.resize(pool.size());
  weights.place(buffers_);
  weights.leave_room_for(footprint_);  // they may be new to this session
  std::vector<std::pair<size_t, Tensor>> dense_copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    buffers_[i] =
        (inputs[i].is_dense() ? inputs[i] : dense_copies.emplace_back(i, inputs[i].copy()).second).bytes().data();
  }

  std::vector<Tensor> outputs(plan_.output_count);
  for (int index = 0; index < std::ssize(plan_.segments);
       index = run_segment(index, weights, pool, call.step_seconds)) {
    if (arenas_[index].laid_out_for != bindings_) resize(index, weights);
    for (const int buffer : plan_.segments[index].outputs) {
      const ir::Type& type = plan_.buffers[buffer].type;
      const size_t output = buffer - inputs.size();
      const Extents shape = bindings_.evaluate(type.shape);
      std::optional<Tensor> given = call.place_for(output, type.dtype, shape);
      outputs[output] = given ? std::move(*given) : outputs_[output].uninitialized(type.dtype, shape);
      buffers_[buffer] = outputs[output].bytes().data();
    }
  }

  for (const auto& [input, copy] : dense_copies) {
    if (plan_.is_written[input]) inputs[input].copy_from(copy);
  }
  return outputs;
}

}  // namespace lowbeam::cpu
