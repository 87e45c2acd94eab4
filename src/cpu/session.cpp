#include "cpu/session.h"

#include <chrono>

#include "base/error.h"

namespace lowbeam::cpu {

Session::Session(const Plan& plan, int threads)
    : plan_(plan), pool_(threads), scratch_(threads), buffers_(plan.buffer_count) {
  // Steps only ever read these.
  for (const auto& [buffer, value] : plan.constants) {
    buffers_[buffer] = static_cast<std::byte*>(const_cast<void*>(value.data()));
  }
}

void Session::resize(const sym::Bindings& sizes) {
  bindings_.reset();  // so that a failure below is not taken for success by the next call
  sizes_ = sizes.evaluate(plan_.sizes);
  std::vector<int64_t> offsets(buffers_.size(), -1);
  const int64_t needed = plan_.memory.lay_out(sizes, offsets);
  if (arena_.data() == nullptr || needed > arena_.size()) {
    arena_ = {};
    arena_ = Bytes::allocate(needed);
  }
  for (size_t buffer = 0; buffer < offsets.size(); ++buffer) {
    if (offsets[buffer] >= 0) buffers_[buffer] = arena_.data() + offsets[buffer];
  }
  bindings_ = sizes;
}

void Session::run_steps(std::span<double> step_seconds) {
  using Clock = std::chrono::steady_clock;
  const Frame frame{plan_.kernels, sizes_, buffers_, pool_, scratch_};
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    const Clock::time_point start = step_seconds.empty() ? Clock::time_point() : Clock::now();
    try {
      plan_.steps[i]->run(frame);
    } catch (const Error& error) {
      fail("{}: {}", plan_.infos[i].origin.str(), error.what());
    }
    if (!step_seconds.empty()) step_seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
  }
}

std::vector<Tensor> Session::run(const Weights& weights, std::span<const Tensor> inputs, const sym::Bindings& sizes,
                                 std::span<double> step_seconds) {
  if (bindings_ != sizes) resize(sizes);
  weights.place(buffers_);
  auto buffer = buffers_.begin();
  std::vector<Tensor> dense_copies;
  for (const Tensor& input : inputs) {
    *buffer++ = (input.is_dense() ? input : dense_copies.emplace_back(input.copy())).bytes().data();
  }
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.outputs.size());
  for (const ir::Type& type : plan_.outputs) {
    *buffer++ = outputs.emplace_back(Tensor::uninitialized(type.dtype, sizes.evaluate(type.shape))).bytes().data();
  }
  run_steps(step_seconds);
  return outputs;
}

}  // namespace lowbeam::cpu
