#include "backends/cuda/runtime/session.h"

#include <algorithm>
#include <array>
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

std::vector<Tensor> Session::run(const plan::Call& call, Stream stream, bool is_awaited) {
  if (is_being_captured(stream)) {
    fail("an engine cannot run inside a CUDA graph that is being captured; it replays graphs of its own");
  }
  finished_.hold_up(stream);
  static const std::array kSymbols = {gpu_architecture(), gpu_multiprocessors()};
  bindings_ = call.sizes;
  bindings_.bind(*kSymbols[0].as_atom(), context_.gpu().architecture());
  bindings_.bind(*kSymbols[1].as_atom(), context_.gpu().multiprocessors());
  try {
    std::vector<Tensor> outputs = run_segments(call, stream, is_awaited);
    finished_.record(stream);
    return outputs;
  } catch (const std::exception&) {
    wait_for(stream);  // so that the next call finds nothing left of this one
    std::ranges::fill(faults(), Fault{});
    throw;
  }
}

bool Session::is_used(size_t input) const { return std::ranges::binary_search(plan_.used, static_cast<int>(input)); }

std::vector<std::optional<Tensor>> Session::upload_small(std::span<const Tensor> inputs, Stream stream) {
  constexpr int64_t kRoom = 256 << 10;
  std::vector<std::optional<Tensor>> uploaded(inputs.size());
  std::vector<std::byte> packed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const int64_t start = round_up(std::ssize(packed), 16);
    if (input.bytes().gpu() || !is_used(i) || input.dense_size() > kRoom - start) continue;
    if (small_inputs_.data() == nullptr) small_inputs_ = context_.gpu().allocate(kRoom);
    packed.resize(start + input.dense_size());
    Tensor(input.dtype(), input.shape(), Bytes(packed.data() + start, input.dense_size())).copy_from(input);
    uploaded[i].emplace(input.dtype(), input.shape(), small_inputs_.slice(start, input.dense_size()));
  }
  upload(small_inputs_.data(), packed.data(), std::ssize(packed), stream);
  return uploaded;
}

std::vector<Tensor> Session::run_segments(const plan::Call& call, Stream stream, bool is_awaited) {
  Gpu& gpu = context_.gpu();
  const std::span<const Tensor> inputs = call.inputs;
  const std::vector<std::optional<Tensor>> uploaded = upload_small(inputs, stream);
  Replay* replay = nullptr;
  const auto stage_input = [&](size_t i) -> std::optional<Tensor> {
    if (uploaded[i] || is_ready(inputs[i]) || !is_used(i)) return uploaded[i];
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
    call.step_times.empty() ? replay->start(frame, recorder_.get(), is_awaited)
                            : replay->profile(frame, call.step_times);
    replay->wait_for_faults();
    report_faults();
  };
  const auto copy_to_host = [&](void* to, const std::byte* from, int64_t bytes) { download(to, from, bytes, stream); };
  const auto write_back = [&](const Tensor& input, const Tensor& staged) { copy(gpu, stream, input, staged); };
  return plan::run_segments(plan_, inputs, bindings_, buffers_,
                            {stage_input, prepare, allocate_output, run_steps, copy_to_host, write_back});
}

Replay& Session::prepared(int segment, Stream stream) {
  constexpr size_t kMostReplays = 64;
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
