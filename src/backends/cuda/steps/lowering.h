#pragma once

#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "backends/cuda/codegen/stages.h"
#include "backends/cuda/plan.h"
#include "base/function_ref.h"

namespace lowbeam::cuda {

/// Builds a `Plan`. The code for a step first asks for the addresses that it needs, and then adds the step.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, std::vector<plan::Buffer> buffers, Libraries libraries);

  Libraries libraries() const { return libraries_; }
  const plan::Buffer& buffer(int index) const { return outliner_.buffer(index); }
  /// The view's value if it is a constant. Constants have no memory, since kernels hold them as literals.
  std::optional<Scalar> constant_in(const plan::View& view) const;

  /// Records that the next step reads or writes this buffer.
  void use(int index);
  /// Returns the address of the view's first element, and records that the next step uses its buffer.
  Address address_of(const plan::View& view);
  /// A new dense buffer in the arena. It takes no room at sizes for which the steps that use it do nothing.
  plan::View temporary(const ir::Type& type) { return temporary(type, condition_); }
  plan::View temporary(const ir::Type& type, sym::Expr is_needed);
  /// Returns a view of this weight in a buffer that stores it with its last two axes swapped.
  plan::View transposed(ir::Value weight);

  /// Adds a copy step, which is attributed to `value`.
  void copy(ir::Value value, const plan::View& from, const plan::View& to);
  /// Adds a step that copies the view to a dense temporary, and returns the temporary.
  plan::View dense_copy(ir::Value value, const plan::View& view);

  /// The steps that `lower` adds do nothing at sizes for which the condition does not hold.
  void only_if(sym::Expr condition, FunctionRef<void()> lower);
  /// That condition, or else 1.
  sym::Expr condition() const { return condition_; }

  /// Adds a fault site to the next step, and returns its index in `Plan::faults`.
  int add_fault(std::optional<sym::Expr> size, bool wraps);
  void add_source(const Source& source);
  void add(std::unique_ptr<const Step> step, plan::StepInfo info);
  void add_control(const plan::Task& task);

  Plan finish() &&;

 private:
  Plan plan_;
  plan::Outliner outliner_;
  Libraries libraries_;
  std::vector<int> io_buffers_;
  sym::Expr condition_ = 1;
  std::unordered_set<std::string> texts_;
  /// Keyed by the weight's id.
  std::map<int, plan::View> transposed_;
};

// One for each kind of step.
void lower_attention(Lowering& lowering, const plan::Task& task);
void lower_convolution(Lowering& lowering, const plan::Task& original);
void lower_depthwise(Lowering& lowering, const plan::Task& task);
void lower_fused(Lowering& lowering, const Stage& stage);
void lower_gather(Lowering& lowering, const plan::Task& task);
void lower_gemm(Lowering& lowering, const plan::Task& task);
void lower_paged_attention(Lowering& lowering, const plan::Task& task);
void lower_scan(Lowering& lowering, const plan::Task& task);
void lower_scatter(Lowering& lowering, const plan::Task& task);
void lower_sort(Lowering& lowering, const plan::Task& task);
void lower_write_cache(Lowering& lowering, const plan::Task& task);

/// Adds a copy wherever the rows of a matmul's left operand or result are not evenly spaced. As tasks, such copies can
/// be fused with their neighbours.
void add_copies_for_gemms(plan::Schedule& schedule);

/// Fuses each matmul with the next task, if cuBLASLt can run that task as an epilogue.
void attach_epilogues(const ir::Graph& graph, std::vector<plan::Task>& tasks);

}  // namespace lowbeam::cuda
