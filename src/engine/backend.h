// What an engine needs of a device: a plan, its weights, and execution contexts to run it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/call_options.h"
#include "model/device.h"
#include "passes/lower/legalize.h"
#include "passes/lower/prepare_weights.h"
#include "plan/outline.h"

namespace lowbeam {

/// The working memory of a call. It serves one caller at a time.
class ExecutionContext {
 public:
  virtual ~ExecutionContext() = default;

  virtual std::vector<Tensor> run(const plan::Call& call, const CallOptions& options) = 0;
  /// The sizes of the last call, with those that it found in the data.
  virtual const sym::Bindings& bindings() const = 0;
};

/// Up to `max_contexts` threads may be in it at once, unless a function says otherwise.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const plan::Outline& outline() const = 0;
  /// Such as "AVX2" or "NVIDIA H100".
  virtual const std::string& processor() const = 0;

  virtual size_t max_contexts() const = 0;
  virtual std::unique_ptr<ExecutionContext> make_context() = 0;

  /// A weight of the model, as it was given.
  virtual Tensor original(const std::string& name) const = 0;
  /// Copies these in place of the originals, and redoes what was made from them. No other thread may be in it.
  virtual void replace_weights(const ir::Weights& fresh) = 0;

  /// A copy of a host tensor where calls can write to it, and a copy of that back on the host.
  virtual Tensor as_state(const Tensor& tensor) = 0;
  virtual Tensor from_state(const Tensor& state) = 0;
  /// Until the device is done with the calls that have returned. Any number of threads may ask.
  virtual void wait() const noexcept {}

  /// Before anything else in a forked child.
  virtual void after_fork() {}
};

/// The graph is legal for `cpu::target()`, and the device has its number of threads.
std::unique_ptr<Backend> make_cpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const Device& device);

// These throw if lowbeam was built without CUDA.

/// For a GPU that has all of NVIDIA's libraries.
const passes::Target& any_gpu_target();
/// Also throws, saying what is missing, if that GPU cannot be used.
const passes::Target& gpu_target(int gpu);
/// The graph is legal for that target.
std::unique_ptr<Backend> make_gpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const Device& device);

}  // namespace lowbeam
