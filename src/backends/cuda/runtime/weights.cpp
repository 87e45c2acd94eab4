#include "backends/cuda/runtime/weights.h"

#include <algorithm>

#include "base/checked.h"
#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

/// The permutation between the weight's axes and the stored ones. It is its own inverse.
ir::Axes stored_order(const WeightBuffer& buffer) {
  const int rank = static_cast<int>(buffer.weight.type.shape.size());
  return buffer.is_transposed ? ir::moving_order(rank, rank - 1, rank - 2) : ir::all_axes(rank);
}

int64_t stored_size(const WeightBuffer& buffer) {
  return round_up(buffer.weight.type.size_in_bytes().constant_term(), 256);
}

}  // namespace

Weights::Weights(const Plan& plan, const Gpu& gpu, const std::function<Tensor(const ir::Weight&)>& source)
    : plan_(plan) {
  int64_t total = 0;
  for (const WeightBuffer& buffer : plan.weights) total = checked_add(total, stored_size(buffer));
  const Bytes all = gpu.allocate(total);
  int64_t used = 0;
  for (const WeightBuffer& buffer : plan.weights) {
    used += memory_.emplace_back(all.slice(used, stored_size(buffer))).size();
    set(memory_.size() - 1, source(buffer.weight));
  }
}

void Weights::set(size_t index, const Tensor& elements) {
  constexpr int64_t kPiece = 32 << 20;
  const Bytes stored = elements.permuted(stored_order(plan_.weights[index])).dense().bytes();
  for (int64_t done = 0; done < stored.size(); done += kPiece) {
    const Bytes piece = stored.slice(done, std::min(kPiece, stored.size() - done));
    upload(memory_[index].data() + done, piece.data(), piece.size(), stream_.get());
    wait_for(stream_.get());
    piece.give_back_pages();
  }
  elements.bytes().give_back_pages();
}

Tensor Weights::read_back(size_t index) const {
  const WeightBuffer& buffer = plan_.weights[index];
  const ir::Axes order = stored_order(buffer);
  const Tensor stored =
      Tensor::uninitialized(buffer.weight.type.dtype, ir::permuted(ir::static_sizes(buffer.weight.type.shape), order));
  download(stored.data<void>(), memory_[index].data(), stored.dense_size(), stream_.get());
  return stored.permuted(order);
}

void Weights::place(std::span<std::byte*> buffers) const {
  for (size_t i = 0; i < memory_.size(); ++i) buffers[plan_.weights[i].buffer] = memory_[i].data();
}

}  // namespace lowbeam::cuda
