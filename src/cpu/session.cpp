#include "cpu/session.h"

#include <chrono>

#include "base/error.h"

namespace lowbeam::cpu {

Session::Session(const Plan& plan, int threads, BorrowedThreads borrowed)
    : plan_(plan),
      pool_(threads, std::move(borrowed)),
      scratch_(threads),
      arenas_(plan.segments.size()),
      sizes_(plan.sizes.size()),
      buffers_(plan.buffer_count) {
  // Steps only ever read these.
  for (const auto& [buffer, value] : plan.constants) {
    buffers_[buffer] = static_cast<std::byte*>(const_cast<void*>(value.data()));
  }
}

void Session::resize(const Segment& segment, Arena& arena) {
  arena.laid_out_for.reset();  // so that a failure below is not taken for success by the next call
  for (size_t i = segment.first_size; i < segment.end_size; ++i) sizes_[i] = bindings_.evaluate(plan_.sizes[i]);
  std::vector<int64_t> offsets(buffers_.size(), -1);
  const int64_t needed = segment.memory.lay_out(bindings_, offsets);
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
  const Segment& segment = plan_.segments[index];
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
  if (segment.binder) segment.binder->bind(*segment.verdict.at(frame, 0).at<int64_t>(0), bindings_);
  if (!segment.branch) return index + 1;
  return *segment.verdict.at(frame, 0).at<uint8_t>(0) != 0 ? segment.branch->if_true : segment.branch->if_false;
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

  std::vector<Tensor> outputs(plan_.outputs.size());
  for (int index = 0; index < std::ssize(plan_.segments); index = run_segment(index, step_seconds)) {
    const Segment& segment = plan_.segments[index];
    if (arenas_[index].laid_out_for != bindings_) resize(segment, arenas_[index]);
    for (const int buffer : segment.outputs) {
      const size_t output = buffer - inputs.size();
      outputs[output] =
          Tensor::uninitialized(plan_.outputs[output].dtype, bindings_.evaluate(plan_.outputs[output].shape));
      buffers_[buffer] = outputs[output].bytes().data();
    }
  }

  for (const auto& [input, copy] : dense_copies) {
    if (plan_.is_written[input]) inputs[input].copy_from(copy);
  }
  return outputs;
}

}  // namespace lowbeam::cpu
