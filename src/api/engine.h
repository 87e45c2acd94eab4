#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/device.h"
#include "api/model.h"
#include "ir/signature.h"
#include "passes/integer_products.h"

namespace lowbeam {

/// How one kernel did in one call.
struct KernelTiming {
  std::string kernel;
  ir::Origin origin;
  DType dtype;
  Extents shape;
  double seconds;
  /// Those of its matrix products.
  double flops;
  /// The origins of all that it has fused.
  std::vector<ir::Origin> covers{};
};

/// A model compiled for one device, once for all sizes. It owns its weights: the model and its source may change or
/// go. Any thread may call it; calls take turns.
class Engine {
 public:
  explicit Engine(const Model& model, Device device = {});
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// The inputs may have any strides, and those that the model writes to are changed. State is the engine's own, unless
  /// it is given after them. The outputs are dense, and share memory with nothing. An engine on a GPU takes inputs
  /// from that GPU or from the host.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const Call& call = {});
  /// Runs once, and says where the time went.
  std::vector<KernelTiming> profile(std::span<const Tensor> inputs);

  /// A copy, on the host, of the buffers that the model writes to, as they are now, by the model's names for them.
  std::vector<NamedTensor> state() const;
  /// Sets them to the given values, and the others to what they were at export.
  void reset_state(std::span<const NamedTensor> given = {});

  /// Replaces some weights, by the model's names for them, and redoes what was made from those. A buffer that is
  /// written to starts anew from its given value. If the weights are refused, none is replaced.
  void update_weights(std::span<const NamedTensor> given, Strangers strangers = Strangers::kRefuse);

  /// The file holds the state as it was at export.
  void save(const std::string& path) const;

  const ir::Signature& signature() const;
  const std::string& calling_convention() const;
  int threads() const;
  std::optional<int> gpu() const;
  /// Such as "AVX2" or "NVIDIA H100".
  const std::string& processor() const;

 private:
  class Compiled;
  std::unique_ptr<Compiled> compiled_;
};

/// The graph that an engine would run. Throws where making the engine would, and reads no weight.
ir::Graph optimize_for_cpu(const Model& model);

/// The kernels for such a graph, without shapes or times.
std::vector<KernelTiming> kernels_on_cpu(const ir::Graph& optimized);

/// Empty for a model that has no int8 or uint8 at all.
std::vector<passes::Layer> layers_on_cpu(const Model& model);

}  // namespace lowbeam
