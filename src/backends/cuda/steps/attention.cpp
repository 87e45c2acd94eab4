// Chooses the kernel for attention by the sizes of a call, and gives the largest problems to cuDNN.
#include "backends/cuda/steps/attention.h"

#include <algorithm>

#include "backends/cuda/steps/library.h"
#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

bool has_static_layout(const View& view) { return ir::is_static(view.shape) && ir::is_static(view.strides); }

/// Whether every row has all its heads together, at distances that no size changes.
bool has_token_layout(const View& heads) {
  const Expr row = heads.strides[2];
  return row.is_constant() && heads.strides[1].is_constant() && sym::exact_quotient(heads.strides[0], row) &&
         sym::less_equal(heads.shape[1] * heads.strides[1], row) == 1;
}

class CudnnAttention {
 public:
  CudnnAttention(Lowering& lowering, const plan::Task& task)
      : lowering_(lowering), task_(task), node_(task.headline()), rows_(node_.rank() - 2), repeats_(rows_) {
    const auto is_shared = [&](int axis) {
      return node_.size(axis) != 1 && task.view_of(node_.input(1)).strides[axis] == 0 &&
             task.view_of(node_.input(2)).strides[axis] == 0;
    };
    while (repeats_ > 0 && is_shared(repeats_ - 1)) --repeats_;
    heads_ = std::max(repeats_ - 1, 0);
    if (!as_heads(node_.shape())[1].is_constant()) heads_ = repeats_ = rows_;
    is_ragged_ = !std::ranges::all_of(attention_views(task), has_static_layout);
  }

  /// cuDNN's kernels should be faster than lowbeam's where there are enough of their large tiles; the limits are
  /// estimates. It gets no mask, as it promises nothing for a huge or infinite bias.
  Expr condition() const {
    constexpr int kShortest = 256;
    constexpr int64_t kFlopsForEachMultiprocessor = 1 << 25;
    /// It plans for more, but cannot launch more than 65,535 items or heads.
    constexpr int kMostItems = 1 << 15;
    const bool is_supported = lowering_.libraries() == Libraries::kAll && node_.inputs().size() == 3 &&
                              sym::mod(node_.size(-1), 8) == 0 && sym::mod(node_.input().size(-1), 8) == 0;
    if (!is_supported) return 0;
    const ir::Shape shape = as_heads(node_.shape());
    const Expr slack = sym::min(
        sym::min(sym::min(shape[2], node_.input(1).size(-2)) - kShortest, kMostItems - sym::max(shape[0], shape[1])),
        attention_flops(node_) - kFlopsForEachMultiprocessor * gpu_multiprocessors());
    return sym::less_equal(0, is_ragged_ ? sym::min(slack, gpu_architecture() - 90) : slack);
  }

  void lower() {
    const View wanted = task_.result;
    if (!is_usable(wanted)) task_.result = temporary_like(wanted);
    std::vector<View> operands = {task_.result, usable(node_.input(0), task_.view_of(node_.input(0)))};
    for (const Value shared : {node_.input(1), node_.input(2)}) {
      View once = task_.view_of(shared);
      for (int axis = repeats_; axis < rows_; ++axis) once = once.sliced({axis, 0, 1});
      operands.push_back(usable(shared, once));
    }
    for (View& operand : operands) operand = operand.reshaped(as_heads(operand.shape)).value();
    if (is_ragged_) std::ranges::copy(describe_items(operands), std::back_inserter(operands));
    const auto problem_of = [op = *node_.as<ir::Attention>()](std::span<const ConcreteView> in) {
      return attention_problem(in, op.scale, op.causal);
    };
    add_library_step(lowering_, task_, operands, problem_of, attention_flops(node_));
    if (task_.result != wanted) lowering_.copy(node_, task_.result, wanted);
  }

 private:
  /// [batch, heads, rows, columns]
  ir::Shape as_heads(const ir::Shape& shape) const {
    const std::span all(shape);
    return {sym::product(all.first(heads_)), sym::product(all.subspan(heads_, rows_ - heads_)), shape[rows_],
            shape.back()};
  }

  bool is_usable(const View& view) const {
    const std::optional<View> heads = view.reshaped(as_heads(view.shape));
    if (!heads || !has_aligned_rows(*heads)) return false;
    for (int axis = 0; axis < 3; ++axis) {
      if (heads->shape[axis] != 1 && heads->strides[axis] == 0) return false;
    }
    return !is_ragged_ || has_token_layout(*heads);
  }

  View temporary_like(const View& view) {
    const ir::Axes order = ir::moving_order(view.rank(), rows_, heads_);
    return lowering_.temporary({view.dtype, ir::permuted(view.shape, order)}).permuted(ir::inverse_of(order));
  }

  View usable(Value operand, const View& view) {
    if (is_usable(view)) return view;
    View copy = temporary_like(view);
    lowering_.copy(operand, view, copy);
    return copy;
  }

  /// Adds a step that writes the true lengths and offsets of a ragged problem, for a batch of up to twice the size.
  std::vector<View> describe_items(std::span<const View> operands) {
    const Expr batch = operands[0].shape[0];
    const ir::Shape shape = {2 * batch + 1};
    std::vector<View> tables;
    KernelWriter out(lowering_, "arithmetic.cuh");
    const KernelWriter::Indices item = out.each_thread(shape);
    for (const View& operand : operands.subspan(1, 2)) {
      const std::string to = out.writing(tables.emplace_back(lowering_.temporary({DType::kI32, shape})), item);
      out.line("*{} = {} < {} ? {} : 0;", to, item[0], out.size(batch), out.size(operand.shape[2]));
    }
    for (const View& operand : operands) {
      const std::string to = out.writing(tables.emplace_back(lowering_.temporary({DType::kI64, shape})), item);
      const Expr stride = batch == 1 ? operand.shape[2] * operand.strides[2] : operand.strides[0];
      out.line("*{} = op_min<i64>({}, {}) * {};", to, item[0], out.size(batch), out.size(stride));
    }
    add_kernel(lowering_, std::move(out), task_, "attention_lengths");
    return tables;
  }

  Lowering& lowering_;
  plan::Task task_;
  Value node_;
  // The axes before `heads_` are the batch, and those from `heads_` to `rows_` are the heads. Keys and values are
  // shared along the head axes from `repeats_` on. `rows_` is the axis of the queries.
  int rows_;
  int repeats_;
  int heads_ = 0;
  /// See `AttentionProblem::is_ragged`.
  bool is_ragged_ = false;
};

}  // namespace

void lower_attention(Lowering& lowering, const plan::Task& task) {
  CudnnAttention cudnn(lowering, task);
  const Expr is_single = sym::equal(task.headline().size(-2), 1);
  const Expr is_large = is_single == 1 ? 0 : cudnn.condition();
  lowering.only_if(is_single, [&] { lower_one_query(lowering, task); });
  lowering.only_if(sym::both(1 - is_single, 1 - is_large), [&] { lower_flash_attention(lowering, task); });
  lowering.only_if(is_large, [&] { cudnn.lower(); });
}

}  // namespace lowbeam::cuda
