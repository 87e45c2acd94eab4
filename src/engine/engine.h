#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/call_options.h"
#include "ir/signature.h"
#include "model/compile.h"
#include "model/kernel_timing.h"
#include "plan/call.h"

namespace lowbeam {

class ExecutionContext;

/// A model compiled for one device, once for all sizes, and a session: the state of the buffers that it writes to.
///
/// It owns its weights, so the model and its source may change or go, except for files under a memory limit. Any number
/// of threads may use it at once. Their calls run one at a time only if they share state, a GPU or a memory limit.
class Engine {
 public:
  explicit Engine(const Compilation& compilation);
  /// Compiles the model for the device that the options ask for.
  explicit Engine(const Model& imported, const CompileOptions& options = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// An engine that shares this one's plan, weights and threads, and has fresh state of its own. Either may go first.
  std::unique_ptr<Engine> new_session() const;

  /// The inputs may have any strides, and those that the model writes to are changed. State is the engine's own, unless
  /// it is given after them. The outputs are dense, and share memory with nothing. An engine on a GPU takes inputs
  /// from that GPU or from the host.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const CallOptions& options = {});
  /// Runs once, and says where the time went.
  std::vector<KernelTiming> profile(std::span<const Tensor> inputs);
  /// The shapes that `run` would give for inputs of these types, with -1 for a size that depends on the data.
  std::vector<Extents> output_shapes(std::span<const Tensor> inputs) const;

  /// A copy, on the host, of the buffers that the model writes to, as they are now, by the model's names for them.
  std::vector<NamedTensor> state();
  /// Sets the named buffers to the given values, and all others to what they were at export.
  void reset_state(std::span<const NamedTensor> given = {});

  /// Replaces some weights, by the model's names for them, for all sessions, and redoes what was made from those. A
  /// buffer that is written to starts anew from its given value. If the weights are refused, none is replaced.
  void update_weights(const GivenWeights& given, UnexpectedKeys unexpected = UnexpectedKeys::kRefuse);
  /// The same for engines that are parts of one model. If one refuses its weights, none has any replaced.
  static void update_weights_together(std::span<const std::pair<Engine*, GivenWeights>> updates);

  /// Under a memory limit, frees all that the engine holds between calls, which later calls then allocate again.
  void release_memory();

  /// The file holds the state as it was at export. Under a memory limit it refers to the checkpoints that weights are
  /// in, and does not copy them. It may replace the engine file that this came from, but no other input.
  void save(const std::string& path, SaveOptions options = {}) const;

  /// The model that was compiled, without its weights.
  const Model& model() const;
  const ir::Signature& signature() const;
  std::span<const ir::Type> output_types() const;
  /// Nothing for the CPU.
  std::optional<int> gpu() const;
  int threads() const;
  /// Such as "AVX2" or "NVIDIA H100".
  const std::string& processor() const;

 private:
  struct Compiled;
  explicit Engine(std::shared_ptr<Compiled> compiled);

  /// Identifies the state that a call needs to itself. It is null for a model without state.
  const void* exclusive_state() const;
  std::vector<Tensor> run_on(ExecutionContext& context, std::span<const Tensor> inputs, const CallOptions& options,
                             std::span<plan::StepTime> step_times = {});
  /// Resets each buffer whose weight has been updated since the last call, by any session. Throws if the state is torn.
  void bring_state_up_to_date();

  std::shared_ptr<Compiled> compiled_;
  std::vector<NamedTensor> state_;
  int64_t updates_seen_ = 0;
  /// A call is writing to the state, or was interrupted while it did.
  bool is_state_torn_ = false;
};

}  // namespace lowbeam
