// What an engine needs of a device: a plan, its weights and a session.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/device.h"
#include "passes/legalize.h"
#include "plan/outline.h"

namespace lowbeam {

/// It serves one caller at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const plan::Outline& outline() const = 0;
  /// Such as "AVX2" or "NVIDIA H100".
  virtual const std::string& processor() const = 0;

  /// A weight of the graph is among these once for each form that it is stored in.
  virtual std::vector<ir::Weight> weights() const = 0;
  virtual void set_weight(size_t index, const Tensor& elements) = 0;
  virtual bool can_read_back(size_t index) const = 0;
  virtual Tensor read_back(size_t index) const = 0;

  /// A dense copy of a host tensor, made without keeping the pages of a mapped file.
  virtual Tensor kept_copy(const Tensor& tensor) = 0;
  /// A copy of a host tensor where calls can write to it, and a copy of that back on the host.
  virtual Tensor as_state(const Tensor& tensor) = 0;
  virtual Tensor from_state(const Tensor& state) = 0;

  /// `inputs` have been checked against `sizes`. If `step_seconds` is not empty, each step's time is added to it.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs, const sym::Bindings& sizes, const Call& call,
                                  std::span<double> step_seconds) = 0;
  /// The sizes of the last call, with those that it found in the data.
  virtual const sym::Bindings& bindings() const = 0;
};

using WeightSource = std::function<Tensor(const ir::Weight&)>;

/// `graph` is legal for `cpu::target()`.
std::unique_ptr<Backend> make_cpu_backend(const ir::Graph& graph, const WeightSource& source, int threads,
                                          cpu::BorrowedThreads borrowed);

// These throw if lowbeam was built without CUDA.

/// For a GPU that has all of NVIDIA's libraries.
const passes::Target& any_gpu_target();
/// Also throws, saying what is missing, if that GPU cannot be used.
const passes::Target& gpu_target(int gpu);
/// `graph` is legal for that target.
std::unique_ptr<Backend> make_gpu_backend(const ir::Graph& graph, const WeightSource& source, const Device& device);

}  // namespace lowbeam
