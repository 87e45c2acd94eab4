#include "backends/cuda/runtime/session.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/runtime/transfer.h"
#include "base/checked.h"
#include "base/index.h"
#include "plan/run.h"

namespace lowbeam::cuda {

Session::Session(const Plan& plan, const Weights& weights, Gpu& gpu, bool allows_tf32)
    : plan_(plan),
      context_(gpu, allows_tf32),
      faults_(gpu.allocate_shared(static_cast<int64_t>(plan.faults.size() * sizeof(Fault)))),
      parts_(plan.segments.size()),
      buffers_(plan.buffers.size()) {
  gpu.load(plan.sources);
  weights.place(buffers_);
}

std::vector<Tensor> Session::run(std::span<const Tensor> inputs, const sym::Bindings& sizes, Stream stream,
                                 std::span<plan::StepTime> step_times) {
  if (is_being_captured(stream)) {
    fail("an engine cannot run inside a CUDA graph that is being captured; it replays graphs of its own");
  }
  finished_.hold_up(stream);
  bindings_ = sizes;
  try {
    std::vector<Tensor> outputs = run_segments(inputs, stream, step_times);
    finished_.record(stream);
    return outputs;
  } catch (const std::exception&) {
    wait_for(stream);  // so that the next call finds nothing left of this one
    std::ranges::fill(faults(), Fault{});
    throw;
  }
}

std::vector<Tensor> Session::run_segments(std::span<const Tensor> inputs, Stream stream,
                                          std::span<plan::StepTime> step_times) {
  Gpu& gpu = context_.gpu();
  Replay* replay = nullptr;
  const auto stage_input = [&](size_t i) -> std::optional<Tensor> {
    if (is_ready(inputs[i]) || !std::ranges::binary_search(plan_.used, static_cast<int>(i))) return std::nullopt;
    Tensor staged = tensor_on(gpu, stream, inputs[i].dtype(), inputs[i].shape());
    copy(gpu, stream, staged, inputs[i]);
    return staged;
  };
  const auto prepare = [&](int segment) { replay = &prepared(segment, stream); };
  const auto allocate_output = [&](size_t /*output*/, DType dtype, const Extents& shape) {
    return tensor_on(gpu, stream, dtype, shape);
  };
  const auto run_steps = [&](int segment) {
    std::byte* workspace = replay->program().place(parts_[segment].arena.data(), buffers_);
    const Frame frame{stream, buffers_, workspace, faults().data()};
    step_times.empty() ? replay->start(frame, recorder_.get()) : replay->profile(frame, step_times);
    replay->wait_for_faults();
    report_faults();
  };
  const auto copy_to_host = [&](void* to, const std::byte* from, int64_t bytes) { download(to, from, bytes, stream); };
  const auto write_back = [&](const Tensor& input, const Tensor& staged) { copy(gpu, stream, input, staged); };
  return plan::run_segments(plan_, inputs, bindings_, buffers_,
                            {stage_input, prepare, allocate_output, run_steps, copy_to_host, write_back});
}

Replay& Session::prepared(int segment, Stream stream) {
  constexpr size_t kMostReplays = 32;
  auto& [arena, replays] = parts_[segment];
  if (const auto known = std::ranges::find(replays, bindings_, &Replay::sizes); known != replays.end()) {
    replays.splice(replays.begin(), replays, known);
  } else {
    replays.emplace_front(plan_, plan_.segments[segment], context_, bindings_);
    if (replays.size() > kMostReplays) replays.pop_back();
  }
  const int64_t needed = replays.front().program().bytes();
  if (arena.data() == nullptr || needed > arena.size()) grow(arena, needed, stream);
  return replays.front();
}

// It allocates up to an eighth too much, so that slowly growing sizes do not move the arena at every call.
void Session::grow(Bytes& arena, int64_t needed, Stream stream) {
  if (arena.data() != nullptr) {
    wait_for(stream);
    for (Part& part : parts_) std::ranges::for_each(part.replays, &Replay::forget_addresses);
    arena = {};
  }
  const auto granule = static_cast<int64_t>(std::bit_floor<uint64_t>(needed / 8 + 1));
  arena = context_.gpu().allocate(checked_mul(ceil_quotient(needed, granule), granule));
}

void Session::report_faults() const {
  const std::span all = faults();
  const auto fault = std::ranges::find(all, 1, &Fault::has_happened);
  if (fault == all.end()) return;
  const FaultSite& site = plan_.faults[fault - all.begin()];
  try {
    if (!site.size) fail("an integer is divided by zero");
    checked_index(fault->index, bindings_.evaluate(*site.size), site.wraps);
    bug("a kernel refused the index {}", fault->index);
  } catch (const Error& error) {
    fail("{}: {}", plan_.infos[site.step].origin.str(), error.what());
  }
}

}  // namespace lowbeam::cuda
