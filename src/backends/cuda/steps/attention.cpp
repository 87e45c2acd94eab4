// Half-precision attention with cuDNN. `codegen/device/masks.cuh` explains how masks are handled.
#include <algorithm>

#include "backends/cuda/codegen/kernel.h"
#include "backends/cuda/steps/library.h"
#include "ir/shapes.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;

bool has_cudnn_layout(const View& heads) {
  for (int axis = 0; axis < 3; ++axis) {
    if (heads.shape[axis] != 1 && (heads.strides[axis] == 0 || !is_aligned(heads.strides[axis], heads.dtype)))
      return false;
  }
  return heads.strides.back() == 1 && is_aligned(heads.offset, heads.dtype);
}

/// Keeps only index 0 along the axes from `first` to `end`.
View first_along(View view, int first, int end) {
  for (int axis = first; axis < end; ++axis) view = view.sliced({axis, 0, 1});
  return view;
}

bool is_repeated_along(const View& view, int first, int end) {
  return std::all_of(view.strides.begin() + first, view.strides.begin() + end, [](Expr stride) { return stride == 0; });
}

class AttentionLowering {
 public:
  AttentionLowering(Lowering& lowering, const plan::Task& task)
      : lowering_(lowering),
        node_(task.headline()),
        op_(*node_.as<ir::Attention>()),
        rows_(node_.rank() - 2),
        repeats_(rows_) {
    const auto is_shared = [&](int axis) {
      return node_.size(axis) != 1 && task.view_of(node_.input(1)).strides[axis] == 0 &&
             task.view_of(node_.input(2)).strides[axis] == 0;
    };
    while (repeats_ > 0 && is_shared(repeats_ - 1)) --repeats_;
    heads_ = std::max(repeats_ - 1, 0);
  }

  void lower(const plan::Task& original) {
    with_result_for_library(
        lowering_, original, as_heads(node_.shape()), has_cudnn_layout, [&](plan::Task& task, const View& result) {
          const Value query = node_.input(0);
          std::vector<View> operands = {
              result, operand_for_library(lowering_, task, query, as_heads(query.shape()), has_cudnn_layout),
              shared_heads(task, node_.input(1)), shared_heads(task, node_.input(2))};
          const bool has_mask = node_.inputs().size() > 3;
          const std::vector<View> mask = has_mask ? bias_and_row_maxima(task) : std::vector<View>();
          if (has_mask) operands.push_back(mask[0]);
          const auto problem_of = [scale = op_.scale,
                                   is_causal = op_.causal && !has_mask](std::span<const ConcreteView> in) {
            return attention_problem(in, scale, is_causal);
          };
          const Expr scores = sym::product(ir::leading(node_.shape(), 1)) * node_.input(1).size(-2);
          add_library_step(lowering_, task, operands, problem_of, 2 * scores * (query.size(-1) + node_.size(-1)),
                           split_attention);
          if (has_mask) mend_nearly_masked_rows(task, operands, mask[1]);
        });
  }

 private:
  /// [batch, heads, rows, columns]
  ir::Shape as_heads(const ir::Shape& shape) const {
    const std::span all(shape);
    return {sym::product(all.first(heads_)), sym::product(all.subspan(heads_, rows_ - heads_)), shape[rows_],
            shape.back()};
  }

  /// The keys or values, without the heads that grouped-query attention repeats.
  View shared_heads(const plan::Task& task, Value operand) {
    const View once = first_along(task.view_of(operand), repeats_, rows_);
    plan::Task reader{{}, {{operand, once}}, {}};
    return operand_for_library(lowering_, reader, operand, as_heads(once.shape), has_cudnn_layout);
  }

  /// The results have batch or head axes only if the mask varies along them. Layers that share a mask share them.
  std::vector<View> bias_and_row_maxima(const plan::Task& task) {
    const Value operand = node_.input(3);
    const std::string key =
        fmt::format("bias {} {} {} {} {}", operand.id(), heads_, op_.causal, op_.hidden_score, name_of(node_.dtype()));
    return lowering_.once(key, [&] {
      View mask = task.view_of(operand);
      if (is_repeated_along(mask, 0, heads_)) mask = first_along(mask, 0, heads_);
      if (is_repeated_along(mask, heads_, rows_)) mask = first_along(mask, heads_, rows_);
      return write_bias(task, mask);
    });
  }

  std::vector<View> write_bias(const plan::Task& task, const View& mask) {
    const Expr keys = mask.shape.back();
    const Expr padded = 8 * sym::ceil_div(keys, 8);
    const ir::Type type = {mask.dtype == DType::kBool ? node_.dtype() : mask.dtype,
                           ir::with_size(mask.shape, rows_ + 1, padded)};
    const View bias = lowering_.temporary(type);
    const View row_maxima = lowering_.temporary({DType::kF32, ir::with_size(mask.shape, rows_ + 1, 1)});

    const int team = team_for(std::min<int64_t>(keys.range().max, 128));
    KernelWriter out(lowering_, "masks.cuh");
    const KernelWriter::Indices row = out.each_team(ir::leading(mask.shape, 1), team);
    out.line("const auto mask = row_at({}, {});", out.reading(mask, row), out.size(mask.strides.back()));
    out.line("const i64 keys = {}, padded = {};", out.size(keys), out.size(padded));
    const std::string to_bias = out.writing(bias, row);
    out.line("write_bias<{}>(mask, keys, {}, {}, {}, padded, {}, is_live);", team,
             op_.causal ? row.back() + " + 1" : "keys", literal({DType::kF32, op_.hidden_score}), to_bias,
             out.writing(row_maxima, row));
    add_kernel(lowering_, std::move(out), task, "attention_bias");
    return {View::dense(bias.buffer, {type.dtype, as_heads(type.shape)}).sliced({3, 0, keys}),
            View::dense(row_maxima.buffer, {DType::kF32, as_heads(row_maxima.shape)})};
  }

  /// Recomputes the nearly masked rows of the result. `operands` are the views that cuDNN was given.
  void mend_nearly_masked_rows(const plan::Task& task, std::span<const View> operands, const View& row_maxima) {
    const View& result = operands[0];
    const View& keys = operands[2];
    const View& values = operands[3];
    KernelWriter out(lowering_, "masks.cuh");
    const KernelWriter::Indices row = out.each_thread(ir::leading(result.shape, 1));
    out.line("const f32 max_bias = *{};", out.reading(row_maxima, row));
    out.line("if (!is_nearly_masked(max_bias)) return;");
    const Expr repeats = sym::product(std::span(node_.shape()).subspan(repeats_, rows_ - repeats_));
    const KernelWriter::Indices head = {row[0], fmt::format("({} / {})", row[1], out.size(repeats))};
    for (const auto& [name, view] : {std::pair("keys", &keys), std::pair("values", &values)}) {
      const std::string first = out.reading(*view, head);
      out.line("const auto {} = row_at({}, {});", name, first, out.size(view->strides[2]));
    }
    const std::string query = out.reading(operands[1], row);
    const std::string bias = out.reading(operands[4], row);
    const std::string to = out.writing(result, row);
    const double if_fully_masked = op_.masked_row_gives_zero ? 0 : std::numeric_limits<double>::quiet_NaN();
    out.line("attend_directly<{}, {}>({}, keys, values, {}, {}, {}, max_bias, {}, {});", keys.shape[3].str(),
             values.shape[3].str(), query, bias, out.size(keys.shape[2]), literal({DType::kF32, op_.scale}),
             literal({DType::kF32, if_fully_masked}), to);
    add_kernel(lowering_, std::move(out), task, "attention_mend");
  }

  Lowering& lowering_;
  Value node_;
  const ir::Attention& op_;
  // The axes before `heads_` are the batch, and those from `heads_` to `rows_` are the heads. Keys and values are
  // shared along the head axes from `repeats_` on. `rows_` is the axis of the queries.
  int rows_;
  int repeats_;
  int heads_ = 0;
};

}  // namespace

// cuDNN's release notes list faults with a single query, and PyTorch does not trust it with a single key.
void lower_attention(Lowering& lowering, const plan::Task& task) {
  const Value node = task.headline();
  const Expr is_thin = sym::either(sym::equal(node.size(-2), 1), sym::less(node.input(1).size(-2), 2));
  lowering.only_if(is_thin, [&] { lower_one_query(lowering, task); });
  lowering.only_if(1 - is_thin, [&] { AttentionLowering(lowering, task).lower(task); });
}

}  // namespace lowbeam::cuda
