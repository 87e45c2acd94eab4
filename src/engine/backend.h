// What an engine needs of a device: a plan, its weights, and execution contexts to run it in.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/nibbles.h"
#include "engine/call_options.h"
#include "model/options.h"
#include "passes/lower/prepare_weights.h"
#include "plan/outline.h"

namespace lowbeam {

/// The working memory of a call. It serves one caller at a time.
class ExecutionContext {
 public:
  virtual ~ExecutionContext() = default;

  virtual std::vector<Tensor> run(const plan::Call& call, const CallOptions& options) = 0;
  /// The sizes of the last call, including the sizes that depend on data.
  virtual const sym::Bindings& bindings() const = 0;
};

/// Up to `max_contexts` threads may use a backend at once, unless a function says otherwise.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const plan::Outline& outline() const = 0;
  /// Such as "AVX2" or "NVIDIA H100".
  virtual const std::string& processor() const = 0;

  virtual size_t max_contexts() const = 0;
  virtual std::unique_ptr<ExecutionContext> make_context() = 0;

  /// A weight of the model, as it was before it was prepared and packed.
  virtual Tensor original(const std::string& name) const = 0;
  /// Replaces these originals, and prepares again whatever depends on them. No other thread may be using the backend.
  virtual void replace_weights(const ir::Weights& fresh) = 0;
  /// Frees the packed weights that later calls can make again. No other thread may be using the backend.
  virtual void drop_cached_weights() {}

  /// Copies a host tensor to where calls can write to it, and back to the host.
  virtual Tensor as_state(const Tensor& tensor) = 0;
  virtual Tensor from_state(const Tensor& state) = 0;
  /// Blocks until the device has finished the calls that have returned. Any number of threads may wait.
  virtual void wait() const noexcept {}

  /// Must be called before anything else in a forked child.
  virtual void after_fork() {}
};

/// The graph comes from `Compilation::prepared`, for the target "cpu" or "cuda".
std::unique_ptr<Backend> make_cpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const NarrowWeights& narrow, const CompileOptions& options);
std::unique_ptr<Backend> make_gpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const CompileOptions& options);

}  // namespace lowbeam
