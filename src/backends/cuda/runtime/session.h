#pragma once

#include <list>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/replay.h"
#include "backends/cuda/runtime/weights.h"
#include "base/tensor.h"
#include "plan/call.h"

namespace lowbeam::cuda {

/// What changes while a plan runs: the arenas, and what has been prepared for recent sizes. It serves one caller at a
/// time, whose GPU must be current. Calls on different streams run one after another on the GPU too.
class Session {
 public:
  /// It compiles the plan's kernels. The weights' addresses must last.
  Session(const Plan& plan, const Weights& weights, Gpu& gpu, bool allows_tf32);
  ~Session() { finished_.wait_whatever_happens(); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// The sizes of the last call, including the sizes that depend on data.
  const sym::Bindings& bindings() const { return bindings_; }

  /// The inputs are on that GPU or on the host. The outputs are on the GPU, and
  /// complete once the stream has come this far. `is_awaited` says that the caller will wait for that at once.
  std::vector<Tensor> run(const plan::Call& call, Stream stream, bool is_awaited);

  /// Blocks until the GPU has finished the last call.
  void wait() const { finished_.wait(); }

 private:
  /// The memory and the recorded launches of one segment.
  struct Part {
    Bytes arena;
    /// The most recently used comes first.
    std::list<Replay> replays;
  };

  std::vector<Tensor> run_segments(const plan::Call& call, Stream stream, bool is_awaited);
  /// Uploads the small host inputs in one copy, to addresses that stay as long as the sizes do.
  std::vector<std::optional<Tensor>> upload_small(std::span<const Tensor> inputs, Stream stream);
  bool is_used(size_t input) const;
  Replay& prepared(int segment, Stream stream);
  void grow(Bytes& arena, int64_t needed, Stream stream);
  std::span<Fault> faults() const { return {reinterpret_cast<Fault*>(faults_.data()), plan_.faults.size()}; }
  void report_faults() const;

  const Plan& plan_;
  Context context_;
  OwnStream recorder_;
  Event finished_;
  Bytes faults_;
  Bytes small_inputs_;
  std::vector<Part> parts_;
  sym::Bindings bindings_;
  std::vector<std::byte*> buffers_;
};

}  // namespace lowbeam::cuda
