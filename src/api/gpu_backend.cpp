#include "api/backend.h"
#include "cuda/session.h"
#include "cuda/transfer.h"

namespace lowbeam {
namespace {

using cuda::Gpu;

class GpuBackend : public Backend {
 public:
  /// The GPU must be current.
  GpuBackend(const ir::Graph& graph, const WeightSource& source, Gpu& gpu, bool allows_tf32)
      : gpu_(gpu),
        plan_(cuda::make_plan(graph)),
        weights_(plan_, gpu, source),
        session_(std::in_place, plan_, weights_, gpu, allows_tf32) {}

  // cuDNN lets go of its resources on whichever GPU is current.
  ~GpuBackend() override {
    try {
      const Gpu::Current current(gpu_);
      session_.reset();
    } catch (const std::exception&) {
      return;  // the driver has shut down, or this is a forked child
    }
  }
  GpuBackend(const GpuBackend&) = delete;
  GpuBackend& operator=(const GpuBackend&) = delete;

  const plan::Outline& outline() const override { return plan_; }
  const std::string& processor() const override { return gpu_.name(); }

  std::vector<ir::Weight> weights() const override {
    std::vector<ir::Weight> all;
    all.reserve(plan_.weights.size());
    for (const cuda::WeightBuffer& buffer : plan_.weights) all.push_back(buffer.weight);
    return all;
  }

  void set_weight(size_t index, const Tensor& elements) override {
    const Idle idle(*this);
    weights_.set(index, elements);
  }

  bool can_read_back(size_t /*index*/) const override { return true; }

  Tensor read_back(size_t index) const override {
    const Idle idle(*this);
    return weights_.read_back(index);
  }

  Tensor kept_copy(const Tensor& tensor) override {
    Tensor copy = tensor.copy();
    tensor.bytes().give_back_pages();
    return copy;
  }

  Tensor as_state(const Tensor& tensor) override {
    const Idle idle(*this);
    Tensor state(tensor.dtype(), tensor.shape(), gpu_.allocate(tensor.dense_size()));
    cuda::copy(gpu_, own_stream_.get(), state, tensor);
    cuda::wait_for(own_stream_.get());
    return state;
  }

  Tensor from_state(const Tensor& state) override {
    const Idle idle(*this);
    return on_host(state, own_stream_.get());
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const sym::Bindings& sizes, const Call& call,
                          std::span<double> step_seconds) override {
    const Gpu::Current current(gpu_);
    const auto stream = static_cast<cuda::Stream>(call.stream);
    std::vector<Tensor> outputs = session_->run(inputs, sizes, stream, step_seconds);
    if (call.leaves_outputs_on_gpu) return outputs;
    for (Tensor& output : outputs) output = on_host(output, stream);
    return outputs;
  }

  const sym::Bindings& bindings() const override { return session_->bindings(); }

 private:
  /// While one of these lives, the GPU is current and runs no call.
  struct Idle {
    explicit Idle(const GpuBackend& backend) : current(backend.gpu_) { backend.session_->wait(); }
    Gpu::Current current;
  };

  Tensor on_host(const Tensor& tensor, cuda::Stream stream) {
    Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
    cuda::copy(gpu_, stream, copy, tensor);
    return copy;
  }

  Gpu& gpu_;
  const cuda::Plan plan_;
  cuda::Weights weights_;
  cuda::OwnStream own_stream_;
  std::optional<cuda::Session> session_;
};

}  // namespace

const passes::Target& any_gpu_target() { return cuda::target(); }

const passes::Target& gpu_target(int gpu) {
  Gpu::numbered(gpu);
  return cuda::target();
}

std::unique_ptr<Backend> make_gpu_backend(const ir::Graph& graph, const WeightSource& source, const Device& device) {
  Gpu& gpu = Gpu::numbered(device.gpu.value());
  const Gpu::Current current(gpu);
  return std::make_unique<GpuBackend>(graph, source, gpu, device.allows_tf32);
}

}  // namespace lowbeam
