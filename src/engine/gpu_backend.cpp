#include "backends/cuda/runtime/session.h"
#include "backends/cuda/runtime/transfer.h"
#include "engine/backend.h"
#include "engine/resident_weights.h"

namespace lowbeam {
namespace {

using cuda::Gpu;

Tensor copied(Gpu& gpu, cuda::Stream stream, const Tensor& tensor, const std::optional<Tensor>& place = {}) {
  Tensor copy = place ? *place : Tensor::uninitialized(tensor.dtype(), tensor.shape());
  cuda::copy(gpu, stream, copy, tensor);
  return copy;
}

class GpuContext : public ExecutionContext {
 public:
  GpuContext(Gpu& gpu, cuda::Session& session) : gpu_(gpu), session_(session) {}

  std::vector<Tensor> run(const plan::Call& call, const CallOptions& options) override {
    const Gpu::Current current(gpu_);
    const auto stream = static_cast<cuda::Stream>(options.stream);
    std::vector<Tensor> outputs = session_.run(call, stream, /*is_awaited=*/!options.leaves_outputs_on_gpu);
    if (options.leaves_outputs_on_gpu) return outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = copied(gpu_, stream, outputs[i], call.place_for(i, outputs[i].dtype(), outputs[i].shape()));
    }
    return outputs;
  }

  const sym::Bindings& bindings() const override { return session_.bindings(); }

 private:
  Gpu& gpu_;
  cuda::Session& session_;
};

/// It has one execution context: a call returns once its work is queued, so more would gain little.
class GpuBackend : public Backend, private WeightStore {
 public:
  /// The GPU must be current.
  GpuBackend(const passes::PreparedGraph& graph, const ir::Weights& originals, Gpu& gpu, const CompileOptions& options)
      : gpu_(gpu),
        plan_(cuda::make_plan(graph.main)),
        weights_(plan_, gpu, prepared_weights(graph.preparation, originals, options.thread_count())),
        session_(std::in_place, plan_, weights_, gpu, options.tf32),
        originals_(*this, graph.preparation, originals, options.thread_count()) {}

  // cuDNN lets go of its resources on whichever GPU is current.
  ~GpuBackend() override {
    while_current([this] { session_.reset(); });
  }
  GpuBackend(const GpuBackend&) = delete;
  GpuBackend& operator=(const GpuBackend&) = delete;

  const plan::Outline& outline() const override { return plan_; }
  const std::string& processor() const override { return gpu_.name(); }

  size_t max_contexts() const override { return 1; }
  std::unique_ptr<ExecutionContext> make_context() override { return std::make_unique<GpuContext>(gpu_, *session_); }

  Tensor original(const std::string& name) const override { return originals_.original(name); }
  void replace_weights(const ir::Weights& fresh) override { originals_.replace(fresh); }

  Tensor as_state(const Tensor& tensor) override {
    const Idle idle(*this);
    Tensor state(tensor.dtype(), tensor.shape(), gpu_.allocate(tensor.dense_size()));
    cuda::copy(gpu_, own_stream_.get(), state, tensor);
    cuda::wait_for(own_stream_.get());
    return state;
  }

  Tensor from_state(const Tensor& state) override {
    const Idle idle(*this);
    return copied(gpu_, own_stream_.get(), state);
  }

  void wait() const noexcept override {
    while_current([this] { session_->wait(); });
  }

 private:
  /// While one of these lives, the GPU is current and runs no call.
  struct Idle {
    explicit Idle(const GpuBackend& backend) : current(backend.gpu_) { backend.session_->wait(); }
    Gpu::Current current;
  };

  /// Runs a clean-up action with the GPU current, and never throws.
  void while_current(const auto& action) const noexcept {
    try {
      const Gpu::Current current(gpu_);
      action();
    } catch (const std::exception&) {
      return;  // the driver has shut down, or this is a forked child
    }
  }

  size_t size() const final { return plan_.weights.size(); }
  const ir::Weight& weight(size_t index) const final { return plan_.weights[index].weight; }
  bool can_read_back(size_t /*index*/) const final { return true; }

  void set(size_t index, const Tensor& elements) final {
    const Idle idle(*this);
    weights_.set(index, elements);
  }

  Tensor read_back(size_t index) const final {
    const Idle idle(*this);
    return weights_.read_back(index);
  }

  Tensor kept_copy(const Tensor& tensor) final {
    Tensor copy = tensor.copy();
    tensor.bytes().give_back_pages();
    return copy;
  }

  Gpu& gpu_;
  const cuda::Plan plan_;
  cuda::Weights weights_;
  cuda::OwnStream own_stream_;
  std::optional<cuda::Session> session_;
  ResidentWeights originals_;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const CompileOptions& options) {
  Gpu& gpu = Gpu::numbered(options.gpu().value());
  const Gpu::Current current(gpu);
  return std::make_unique<GpuBackend>(graph, originals, gpu, options);
}

}  // namespace lowbeam
