#include "backends/cpu/session.h"

#include <chrono>
#include <cstring>

#include "base/error.h"
#include "plan/run.h"

namespace lowbeam::cpu {

Session::Session(const Plan& plan)
    : plan_(plan),
      arenas_(plan.segments.size()),
      outputs_(plan.output_count),
      sizes_(plan.sizes.size()),
      buffers_(plan.buffers.size()) {
  // Steps only ever read constants, so the cast is safe.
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

void Session::run_steps(int index, WeightSupply& weights, PoolHandle& pool, std::span<plan::StepTime> step_times) {
  using Clock = std::chrono::steady_clock;
  const plan::Segment& segment = plan_.segments[index];
  Frame frame{plan_.kernels, sizes_, buffers_, pool, scratch_};
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Clock::time_point start = step_times.empty() ? Clock::time_point() : Clock::now();
    weights.fetch(plan_.weights_of_steps[i], buffers_, pool);
    frame.later_steps = std::span(plan_.steps).subspan(i + 1, segment.end_step - i - 1);
    try {
      plan_.steps[i]->run(frame);
    } catch (const Error& error) {
      fail("{}: {}", plan_.infos[i].origin.str(), error.what());
    }
    if (!step_times.empty()) step_times[i].add(std::chrono::duration<double>(Clock::now() - start).count());
  }
  pool.check_interruption();  // a loop may have no step that does
  weights.fetch(plan_.weights_of_steps[plan_.steps.size() + index], buffers_, pool);
}

std::vector<Tensor> Session::run(WeightSupply& weights, PoolHandle& pool, const plan::Call& call) {
  bindings_ = call.sizes;
  scratch_.resize(pool.size());
  weights.place(buffers_);
  weights.leave_room_for(footprint_);  // the supply may be new to this session

  const auto stage_input = [&](size_t i) {
    return call.inputs[i].is_dense() ? std::nullopt : std::optional(call.inputs[i].copy());
  };
  const auto prepare = [&](int segment) {
    if (arenas_[segment].laid_out_for != bindings_) resize(segment, weights);
  };
  const auto allocate_output = [&](size_t output, DType dtype, const Extents& shape) {
    std::optional<Tensor> given = call.place_for(output, dtype, shape);
    return given ? std::move(*given) : outputs_[output].uninitialized(dtype, shape);
  };
  const auto run_segment = [&](int segment) { run_steps(segment, weights, pool, call.step_times); };
  const auto copy_to_host = [](void* to, const std::byte* from, int64_t bytes) { std::memcpy(to, from, bytes); };
  const auto write_back = [](const Tensor& input, const Tensor& staged) { input.copy_from(staged); };
  return plan::run_segments(plan_, call.inputs, bindings_, buffers_,
                            {stage_input, prepare, allocate_output, run_segment, copy_to_host, write_back});
}

}  // namespace lowbeam::cpu
