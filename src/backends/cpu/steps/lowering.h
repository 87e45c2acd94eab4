#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "backends/cpu/plan.h"
#include "plan/horizontal_fusion.h"

namespace lowbeam::cpu {

/// Builds a plan. A step asks it for the sizes and buffers that the step needs, and is then added.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, std::vector<plan::Buffer> buffers);

  const Kernels& kernels() const { return plan_.kernels; }
  /// Whether no bit of a row's result may depend on the other rows, as they belong to unrelated requests.
  bool is_batch_invariant() const { return is_batch_invariant_; }
  Size size(sym::Expr expr);
  /// A view of rank less than 2 gets leading axes of size 1.
  Matrices matrices(const plan::View& view);

  /// A new dense buffer in the arena.
  plan::View temporary(const ir::Type& type);
  /// The buffer that holds this weight, a matrix or a stack of them, in a layout other than the dense one.
  int packed(ir::Value weight, Layout layout);
  /// The layout that some matmul of the graph, which may come later, reads this weight in.
  std::optional<Layout> layout_for_matmuls(ir::Value weight) const;

  /// `method` is a prefix for the step's name in profiles.
  void add(std::unique_ptr<const Step> step, const plan::Task& task, sym::Expr flops = 0,
           const std::string& method = "");
  void add(std::unique_ptr<const Step> step, const plan::HorizontalGroup& group, sym::Expr flops);
  void add_control(const plan::Task& task);

  Plan finish() &&;

 private:
  void add_step(std::unique_ptr<const Step> step, plan::StepInfo info);
  void list_weights_of_steps();

  const ir::Graph& graph_;
  Plan plan_;
  plan::Outliner outliner_;
  bool is_batch_invariant_;
  std::unordered_map<sym::Expr, Size> sizes_;
  std::map<std::pair<int, Layout>, int> packed_by_value_;
  /// The buffers that each step uses. The last entry is for the step being built.
  std::vector<std::set<int>> buffers_of_steps_{1};
};

// One for each kind of step.
void lower_attention(Lowering& lowering, const plan::Task& task);
void lower_bilinear(Lowering& lowering, const plan::Task& task);
void lower_convolution(Lowering& lowering, const plan::Task& task);
void lower_gather(Lowering& lowering, const plan::Task& task);
void lower_gemm(Lowering& lowering, const plan::HorizontalGroup& group);
void lower_grouped_gemm(Lowering& lowering, const plan::Task& task);
void lower_iota(Lowering& lowering, const plan::Task& task);
void lower_linalg(Lowering& lowering, const plan::Task& task);
void lower_map(Lowering& lowering, const plan::Task& task);
void lower_nms(Lowering& lowering, const plan::Task& task);
void lower_paged_attention(Lowering& lowering, const plan::Task& task);
void lower_roi_align(Lowering& lowering, const plan::Task& task);
void lower_roi_pool(Lowering& lowering, const plan::Task& task);
void lower_scan(Lowering& lowering, const plan::Task& task);
void lower_scatter(Lowering& lowering, const plan::Task& task);
void lower_sort(Lowering& lowering, const plan::Task& task);
void lower_write_cache(Lowering& lowering, const plan::Task& task);

// Special cases of gather and convolution. Each returns false, and does nothing, if it does not apply.
bool lower_depthwise(Lowering& lowering, const plan::Task& task);
bool lower_narrow_groups(Lowering& lowering, const plan::Task& task);
bool lower_panel_lookup(Lowering& lowering, const plan::Task& task);
bool lower_quantized_convolution(Lowering& lowering, const plan::Task& task);
bool lower_winograd(Lowering& lowering, const plan::Task& task);

}  // namespace lowbeam::cpu
