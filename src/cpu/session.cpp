#include "cpu/session.h"

#include <chrono>

#include "base/error.h"

namespace lowbeam::cpu {

Session::Session(const Plan& plan, int threads, BorrowedThreads borrowed)
    : plan_(plan),
      pool_(threads, std::move(borrowed)),
      scratch_(threads),
      arenas_(plan.segments.size()),
      outputs_(plan.output_count),
      sizes_(plan.sizes.size()),
      buffers_(plan.buffers.size()) {
  // Steps only ever read these.
  for (const auto& [buffer, value] : plan.constants) {
    buffers_[buffer] = static_cast<std::byte*>(const_cast<void*>(value.data()));
  }
}

void Session::resize(int segment) {
  Arena& arena = arenas_[segment];
  arena.laid_out_for.reset();  // so that a failure below is not taken for success by the next call
  for (size_t i = plan_.size_bounds[segment]; i < plan_.size_bounds[segment + 1]; ++i) {
    sizes_[i] = bindings_.evaluate(plan_.sizes[i]);
  }
  std::vector<int64_t> offsets(buffers_.size(), -1);
  const int64_t needed = plan_.segments[segment].memory.lay_out(bindings_, offsets);
  if (arena.bytes.data() == nullptr || needed > arena.bytes.size()) {
    arena.bytes = {};
    arena.bytes = Bytes::allocate(needed);
  }
  for (size_t buffer = 0; buffer < offsets.size(); ++buffer) {
    if (offsets[buffer] >= 0) buffers_[buffer] = arena.bytes.data() + offsets[buffer];
  }
  arena.laid_out_for = bindings_;
}

int Session::run_segment(int index, std::span<double> step_seconds) {
  using Clock = std::chrono::steady_clock;
  const plan::Segment& segment = plan_.segments[index];
  const Frame frame{plan_.kernels, sizes_, buffers_, pool_, scratch_};
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Clock::time_point start = step_seconds.empty() ? Clock::time_point() : Clock::now();
    try {
      plan_.steps[i]->run(frame);
    } catch (const Error& error) {
      fail("{}: {}", plan_.infos[i].origin.str(), error.what());
    }
    if (!step_seconds.empty()) step_seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
  }
  if (!segment.verdict) return index + 1;
  const plan::View& verdict = *segment.verdict;
  return segment.conclude(buffers_[verdict.buffer] + bindings_.evaluate(verdict.offset) * size_of(verdict.dtype),
                          bindings_);
}

std::vector<Tensor> Session::run(const Weights& weights, std::span<const Tensor> inputs, const sym::Bindings& sizes,
                                 std::span<double> step_seconds) {
  const ThreadPool::OnCall on_call(pool_);
  bindings_ = sizes;
  weights.place(buffers_);
  std::vector<std::pair<size_t, Tensor>> dense_copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    buffers_[i] =
        (inputs[i].is_dense() ? inputs[i] : dense_copies.emplace_back(i, inputs[i].copy()).second).bytes().data();
  }

  std::vector<Tensor> outputs(plan_.output_count);
  for (int index = 0; index < std::ssize(plan_.segments); index = run_segment(index, step_seconds)) {
    if (arenas_[index].laid_out_for != bindings_) resize(index);
    for (const int buffer : plan_.segments[index].outputs) {
      const ir::Type& type = plan_.buffers[buffer].type;
      const size_t output = buffer - inputs.size();
      outputs[output] = outputs_[output].uninitialized(type.dtype, bindings_.evaluate(type.shape));
      buffers_[buffer] = outputs[output].bytes().data();
    }
  }

  for (const auto& [input, copy] : dense_copies) {
    if (plan_.is_written[input]) inputs[input].copy_from(copy);
  }
  return outputs;
}

}  // namespace lowbeam::cpu
