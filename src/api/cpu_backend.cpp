#include "api/backend.h"
#include "cpu/session.h"

namespace lowbeam {
namespace {

class CpuBackend : public Backend {
 public:
  CpuBackend(const ir::Graph& graph, const WeightSource& source, int threads, cpu::BorrowedThreads borrowed)
      : plan_(cpu::make_plan(graph)),
        session_(plan_, threads, std::move(borrowed)),
        weights_(plan_, source, session_.pool()) {}

  const plan::Outline& outline() const override { return plan_; }
  const std::string& processor() const override { return plan_.kernels.instruction_set; }

  std::vector<ir::Weight> weights() const override {
    std::vector<ir::Weight> all;
    all.reserve(plan_.weights.size());
    for (const cpu::WeightBuffer& buffer : plan_.weights) all.push_back(buffer.weight);
    return all;
  }
  void set_weight(size_t index, const Tensor& elements) override { weights_.set(index, elements, session_.pool()); }
  bool can_read_back(size_t index) const override { return weights_.can_read_back(index); }
  Tensor read_back(size_t index) const override { return weights_.read_back(index); }

  Tensor kept_copy(const Tensor& tensor) override { return cpu::owned_copy(tensor, session_.pool()); }
  Tensor as_state(const Tensor& tensor) override { return tensor.copy(); }
  Tensor from_state(const Tensor& state) override { return state.copy(); }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const sym::Bindings& sizes, const Call& /*call*/,
                          std::span<double> step_seconds) override {
    return session_.run(weights_, inputs, sizes, step_seconds);
  }
  const sym::Bindings& bindings() const override { return session_.bindings(); }

 private:
  const cpu::Plan plan_;
  cpu::Session session_;
  cpu::Weights weights_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const ir::Graph& graph, const WeightSource& source, int threads,
                                          cpu::BorrowedThreads borrowed) {
  return std::make_unique<CpuBackend>(graph, source, threads, std::move(borrowed));
}

}  // namespace lowbeam
