#include <limits>
#include <tuple>
#include <utility>

#include "backends/cpu/session.h"
#include "backends/cpu/threads/interruption.h"
#include "backends/cpu/threads/thread_pool.h"
#include "backends/cpu/weights/packed_weights.h"
#include "backends/cpu/weights/packing.h"
#include "backends/cpu/weights/shared_weights.h"
#include "backends/cpu/weights/streamed_weights.h"
#include "base/error.h"
#include "engine/backend.h"
#include "engine/resident_weights.h"
#include "engine/spill.h"

namespace lowbeam {
namespace {

class CpuBackend : public Backend {
 public:
  CpuBackend(const ir::Graph& graph, const CompileOptions& options)
      : plan_(cpu::make_plan(graph)),
        thread_pool_(std::make_unique<cpu::ThreadPool>(options.thread_count(), options.embedding.borrowed_threads)) {}

  const cpu::Plan& outline() const override { return plan_; }
  const std::string& processor() const override { return plan_.kernels.instruction_set; }
  cpu::ThreadPool& thread_pool() const { return *thread_pool_; }
  virtual cpu::WeightSupply& supply() = 0;
  std::unique_ptr<ExecutionContext> make_context() override;

  Tensor as_state(const Tensor& tensor) override { return tensor.copy(); }
  Tensor from_state(const Tensor& state) override { return state.copy(); }

  // The child always starts threads of its own, since OpenMP's do not survive a fork.
  void after_fork() override { thread_pool_ = std::make_unique<cpu::ThreadPool>(thread_pool_->size()); }

 private:
  const cpu::Plan plan_;
  std::unique_ptr<cpu::ThreadPool> thread_pool_;
};

class CpuContext : public ExecutionContext {
 public:
  explicit CpuContext(CpuBackend& backend) : backend_(backend), session_(backend.outline()) {}

  std::vector<Tensor> run(const plan::Call& call, const CallOptions& options) override {
    cpu::Interruption interruption(options.should_stop);
    cpu::PoolHandle pool(backend_.thread_pool(), options.should_stop ? &interruption : nullptr);
    cpu::WeightSupply& weights = backend_.supply();
    weights.require_unchanged();
    std::vector<Tensor> outputs = session_.run(weights, pool, call);
    weights.require_unchanged();
    return outputs;
  }
  const sym::Bindings& bindings() const override { return session_.bindings(); }

 private:
  CpuBackend& backend_;
  cpu::Session session_;
};

std::unique_ptr<ExecutionContext> CpuBackend::make_context() { return std::make_unique<CpuContext>(*this); }

/// All its weights are packed once, and any number of execution contexts share them.
class ResidentBackend : public CpuBackend, private WeightStore {
 public:
  ResidentBackend(const passes::PreparedGraph& graph, const ir::Weights& originals, const NarrowWeights& narrow,
                  const CompileOptions& options)
      : CpuBackend(graph.main, options),
        packed_(pack(prepared_weights(graph.preparation, originals, thread_pool().size(), narrow))),
        originals_(*this, graph.preparation, originals, thread_pool().size(), narrow) {}

  size_t max_contexts() const override { return std::numeric_limits<size_t>::max(); }
  cpu::WeightSupply& supply() override { return packed_; }

  Tensor original(const std::string& name) const override { return originals_.original(name); }
  void replace_weights(const ir::Weights& fresh) override { originals_.replace(fresh); }

 private:
  cpu::Weights pack(const WeightSource& source) const {
    cpu::PoolHandle pool(thread_pool());
    return {outline(), source, pool};
  }

  size_t size() const final { return outline().weights.size(); }
  const ir::Weight& weight(size_t index) const final { return outline().weights[index].weight; }
  bool can_read_back(size_t index) const final { return packed_.can_read_back(index); }
  Tensor read_back(size_t index) const final { return packed_.read_back(index); }

  void set(size_t index, const Tensor& elements) final {
    cpu::PoolHandle pool(thread_pool());
    packed_.set(index, elements, pool);
  }

  Tensor kept_copy(const Tensor& tensor) final {
    cpu::PoolHandle pool(thread_pool());
    return cpu::owned_copy(tensor, pool);
  }

  cpu::Weights packed_;
  ResidentWeights originals_;
};

/// Its packed weights come from the store of the process.
class SharingBackend : public CpuBackend {
 public:
  SharingBackend(const passes::PreparedGraph& graph, const ir::Weights& originals, const CompileOptions& options)
      : CpuBackend(graph.main, options),
        shared_(share(prepared_weights(graph.preparation, originals, thread_pool().size()))) {
    for (const ir::Value input : graph.main.inputs) {
      const std::string name = ir::weight_name(input);
      if (!name.empty()) initial_state_.emplace(name, originals.at(name).copy());
    }
  }

  size_t max_contexts() const override { return std::numeric_limits<size_t>::max(); }
  cpu::WeightSupply& supply() override { return shared_; }

  Tensor original(const std::string& name) const override {
    if (!initial_state_.contains(name)) fail("an engine that shares its weights cannot give them back");
    return initial_state_.at(name);
  }
  void replace_weights(const ir::Weights& /*fresh*/) override {
    fail("an engine that shares its weights cannot replace them");
  }

 private:
  cpu::SharedWeights share(const WeightSource& source) const {
    cpu::PoolHandle pool(thread_pool());
    return {outline(), source, pool};
  }

  cpu::SharedWeights shared_;
  ir::Weights initial_state_;
};

/// Its weights stay in files. It has one execution context, which gets the whole memory limit.
class StreamingBackend : public CpuBackend {
 public:
  StreamingBackend(const passes::PreparedGraph& graph, const ir::Weights& originals, const CompileOptions& options)
      : CpuBackend(graph.main, options),
        preparation_(graph.preparation),
        limit_(options.memory_limit.value()),
        streamed_(stream(spilled(originals))) {}

  size_t max_contexts() const override { return 1; }
  cpu::WeightSupply& supply() override { return *streamed_; }

  Tensor original(const std::string& name) const override { return streamed_->originals().at(name); }

  void replace_weights(const ir::Weights& fresh) override {
    ir::Weights originals = streamed_->originals();
    for (const auto& [name, tensor] : spilled(fresh)) {
      if (originals.contains(name)) originals.at(name) = tensor;
    }
    streamed_ = stream(std::move(originals));
  }

  void drop_cached_weights() override { streamed_ = stream(streamed_->originals()); }

  // Another thread may have been halfway through changing the cached weights, so they cannot even be destroyed.
  void after_fork() override {
    CpuBackend::after_fork();
    std::unique_ptr<cpu::StreamedWeights> fresh = stream(streamed_->originals());
    std::ignore = std::exchange(streamed_, std::move(fresh)).release();
  }

 private:
  std::unique_ptr<cpu::StreamedWeights> stream(ir::Weights originals) const {
    return std::make_unique<cpu::StreamedWeights>(outline(), preparation_, std::move(originals), limit_);
  }

  ir::Graph preparation_;
  int64_t limit_;
  std::unique_ptr<cpu::StreamedWeights> streamed_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const passes::PreparedGraph& graph, const ir::Weights& originals,
                                          const NarrowWeights& narrow, const CompileOptions& options) {
  if (options.memory_limit) return std::make_unique<StreamingBackend>(graph, originals, options);
  if (options.embedding.shares_weights) return std::make_unique<SharingBackend>(graph, originals, options);
  return std::make_unique<ResidentBackend>(graph, originals, narrow, options);
}

}  // namespace lowbeam
