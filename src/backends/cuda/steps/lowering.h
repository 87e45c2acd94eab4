#pragma once

#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "backends/cuda/plan.h"
#include "base/function_ref.h"

namespace lowbeam::cuda {

/// A plan in the making. A step asks it for the addresses that it needs, and is then added.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, std::vector<plan::Buffer> buffers, Libraries libraries);

  Libraries libraries() const { return libraries_; }
  const plan::Buffer& buffer(int index) const { return outliner_.buffer(index); }
  /// A constant has no memory: kernels hold its value.
  std::optional<Scalar> constant_in(const plan::View& view) const;

  /// Says that the next step reads or writes this buffer.
  void use(int index);
  /// That of the view's first element, which the next step then uses.
  Address address_of(const plan::View& view);
  /// A new dense buffer in the arena.
  plan::View temporary(const ir::Type& type) { return outliner_.add_buffer({plan::Buffer::Kind::kScratch, type}); }
  /// Where this weight lies if it is stored with its last two axes swapped.
  plan::View transposed(ir::Value weight);

  /// Adds a step that copies, on behalf of `value`.
  void copy(ir::Value value, const plan::View& from, const plan::View& to);
  /// Where such a step has put a dense copy.
  plan::View dense_copy(ir::Value value, const plan::View& view);

  /// What `make` gives. It is called only once for each key in a segment.
  std::vector<plan::View> once(const std::string& key, FunctionRef<std::vector<plan::View>()> make);

  /// Gives its number among the plan's faults.
  int add_fault(std::optional<sym::Expr> size, bool wraps);
  void add_source(const Source& source);
  void add(std::unique_ptr<const Step> step, plan::StepInfo info);
  void add_control(const plan::Task& task);

  Plan finish() &&;

 private:
  Plan plan_;
  plan::Outliner outliner_;
  Libraries libraries_;
  bool touches_io_ = false;
  std::unordered_set<std::string> texts_;
  /// By the weight's id.
  std::map<int, plan::View> transposed_;
  std::map<std::string, std::vector<plan::View>> made_once_;
};

// One for each kind of step.
void lower_attention(Lowering& lowering, const plan::Task& task);
void lower_convolution(Lowering& lowering, const plan::Task& original);
void lower_fused(Lowering& lowering, const plan::Task& task);
void lower_gather(Lowering& lowering, const plan::Task& task);
void lower_gemm(Lowering& lowering, const plan::Task& original);
void lower_one_query(Lowering& lowering, const plan::Task& task);
void lower_scan(Lowering& lowering, const plan::Task& task);
void lower_scatter(Lowering& lowering, const plan::Task& task);
void lower_sort(Lowering& lowering, const plan::Task& task);

/// Joins a product and the next task, where cuBLASLt can do both.
void attach_epilogues(const ir::Graph& graph, std::vector<plan::Task>& tasks);

}  // namespace lowbeam::cuda
