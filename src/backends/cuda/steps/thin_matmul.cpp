#include "backends/cuda/steps/thin_matmul.h"

#include <algorithm>

#include "backends/cuda/steps/library.h"
#include "base/checked.h"
#include "base/text.h"
#include "ir/quantization.h"

namespace lowbeam::cuda {
namespace {

using Indices = KernelWriter::Indices;
using ir::Value;

constexpr int kColumnsOfBlock = 16;

View transposed(const View& view) {
  return view.permuted(ir::moving_order(view.rank(), view.rank() - 1, view.rank() - 2));
}

/// The right operand of a matmul, as the kernel reads it: [experts..., columns, depth].
class ThinWeights {
 public:
  ThinWeights(Lowering& lowering, const plan::Task& task) : right_(task.headline().input(1)) {
    for (const Value part : ir::is_fused_operand(right_) ? right_.inputs() : std::vector{right_}) {
      views_.push_back(transposed(part.is<ir::Weight>() ? lowering.transposed(part) : task.view_of(part)));
    }
    if (!has_aligned_rows(views_[0])) {
      views_[0] = lowering.dense_copy(ir::is_fused_operand(right_) ? right_.input() : right_, views_[0]);
    }
  }

  /// The elements that a lane loads at once.
  int64_t pack() const { return 16 / size_of(views_[0].dtype); }

  /// Declares `weights`. It reads no memory.
  void declare(KernelWriter& out, const Indices& expert) const {
    const std::string matrices =
        join(views_, [&](const View& view) { return out.matrix(view, out.reading(view, expert)); });
    if (views_.size() == 1)
      return out.line("const FloatWeights<{}> weights = {{{}}};", type_name(right_.dtype()), matrices);
    const Expr group = sym::floor_div(right_.size(-2), ir::block_count(right_.inputs(), right_.rank() - 2));
    out.line("const auto weights = quantized_weights<{}, {}>({});", type_name(right_.dtype()), group.str(), matrices);
  }

 private:
  Value right_;
  /// The weights, or their integers, scales and zero points.
  std::vector<View> views_;
};

ir::Shape as_matrix(Value value) { return {sym::product(ir::leading(value.shape(), 1)), value.size(-1)}; }

/// The numbers of rows that a block multiplies, each with the most rows that an expert or a whole matmul has for it to
/// be chosen. The last takes any number. float32 has no tensor cores to fill.
std::vector<std::pair<int, Expr>> tiles_for(DType dtype, Expr rows) {
  if (dtype == DType::kF32) return {{1, sym::less_equal(rows, 1)}, {8, 1}};
  return {{8, sym::less_equal(rows, 8)}, {16, sym::less_equal(rows, 16)}, {32, 1}};
}

/// The source of what a task makes of `sum`, at `row` and `column`.
std::string epilogue(KernelWriter& out, const plan::Task& task, const std::optional<View>& residual) {
  const Value matmul = task.headline();
  const auto rounded = [&](const std::string& number) {
    return fmt::format("to_storage<{}>({})", type_name(matmul.dtype()), number);
  };
  if (matmul.is<ir::Linear>())
    out.line("sum += to_compute(*{});", out.reading(task.view_of(matmul.input(2)), {"column"}));
  const std::string product = "to_compute(" + rounded("sum") + ")";
  if (residual) return rounded(fmt::format("{} + to_compute(*{})", product, out.reading(*residual, {"row", "column"})));
  return rounded(task.group.root().is<ir::Gelu>() ? "op_gelu_tanh(" + product + ")" : "sum");
}

/// One variant of the kernel for a task, whose views are all matrices.
struct ThinKernel {
  const plan::Task& task;
  const ThinWeights& weights;
  View left;
  std::optional<View> residual;
  View result;

  Kernel write(Lowering& lowering, int tile) const {
    const Value matmul = task.headline();
    const int64_t depth = left.shape[1].constant_term();
    const int threads = 32 * static_cast<int>(std::min<int64_t>(ceil_quotient(depth, 4 * weights.pack()), 8));
    const Expr rows = left.shape[0];
    const Expr columns = result.shape[1];
    const bool has_experts = matmul.is<ir::GroupedMatMul>();
    const Expr slots = has_experts ? sym::min(rows, sym::floor_div(rows, tile) + matmul.input(1).size(0) + 1)
                                   : sym::ceil_div(rows, tile);

    KernelWriter out(lowering, "thin_matmul.cuh");
    out.favour_latency();
    const Indices block = out.each_team(ir::Shape{sym::ceil_div(columns, kColumnsOfBlock), slots}, threads, true);
    out.line("const i64 first_column = {} * kColumnsOfBlock, columns = {};", block[0], out.size(columns));
    if (has_experts) {
      const View& ends = task.view_of(matmul.input(2));
      const std::string first = out.reading(ends, {});
      out.line("const ExpertRows own = rows_in_slot<{}>({}, {}, row_at({}, {}), {}, {});", tile, block[1],
               out.size(sym::equal(slots, rows)), first, out.size(ends.strides[0]), out.size(ends.shape[0]),
               out.size(rows));
      out.line("if (own.first >= own.end) return;");
      out.line("const bool is_spare = own.expert == {};", out.size(ends.shape[0]));
      weights.declare(out, {"(is_spare ? 0 : own.expert)"});
    } else {
      out.line("const ExpertRows own = {{0, {} * {}, {}}};", block[1], tile, out.size(rows));
      weights.declare(out, {});
      out.line("prefetch_columns<{}, {}>(weights.stored, first_column, columns);", threads, depth);
      out.end_prologue();
    }
    out.line("const auto finish = [&](i64 row, i64 column, f32 sum) {{");
    out.line("row += own.first;");
    if (has_experts) out.line("if (is_spare) sum = 0;");
    const std::string element = epilogue(out, task, residual);
    out.line("*{} = {};", out.writing(result, {"row", "column"}), element);
    out.line("}};");
    out.line("multiply_thin<{}, {}, {}>({}, own.end - own.first, weights, first_column, columns, finish);", threads,
             tile, depth, out.matrix(left, out.reading(left, {"own.first"})));
    return std::move(out).finish("thin_" + task.name());
  }
};

}  // namespace

Value residual_of(const plan::Task& task, Value matmul) {
  const Value root = task.group.root();
  return root.is(BinaryKind::kAdd) ? root.input(root.input(0) == matmul ? 1 : 0) : Value();
}

// The limits are estimates. That for quantized weights is higher, as widening them for cuBLASLt moves 5 times the
// bytes.
Expr is_thin(const plan::Task& task) {
  const Value matmul = task.headline();
  const Value right = matmul.input(1);
  const Expr rows = as_matrix(matmul)[0];
  if (ir::is_fused_operand(right)) return sym::less_equal(rows, is_half(right.dtype()) ? 64 : 16);
  const bool is_laid_out = right.is<ir::Weight>() || has_aligned_rows(transposed(task.view_of(right)));
  return right.rank() == 2 && is_half(right.dtype()) && has_thin_depth(right) && is_laid_out ? sym::less_equal(rows, 16)
                                                                                             : 0;
}

void lower_thin_matmul(Lowering& lowering, const plan::Task& original) {
  const Value matmul = original.headline();
  const LayoutCheck anything = [](const View& /*view*/) { return true; };
  with_result_for_library(lowering, original, as_matrix(matmul), anything, [&](plan::Task& task, const View& result) {
    const ThinWeights weights(lowering, task);
    ThinKernel kernel = {
        task,
        weights,
        operand_for_library(lowering, task, matmul.input(), as_matrix(matmul.input()), has_aligned_rows),
        {},
        result};
    if (const Value residual = residual_of(task, matmul)) {
      kernel.residual = operand_for_library(lowering, task, residual, result.shape, anything);
    }
    const Value right = matmul.input(1);
    const Expr rows = result.shape[0];
    const bool is_dense = right.rank() == 2 && !ir::is_fused_operand(right);
    std::vector<Kernel> kernels;
    for (const auto& [tile, fits] :
         tiles_for(right.dtype(), right.rank() == 2 ? rows : sym::ceil_div(rows, right.size(0)))) {
      const Expr condition = is_dense && tile == 16 ? 1 : fits;
      if (condition == 0) continue;
      kernels.push_back(kernel.write(lowering, tile));
      kernels.back().condition = condition;
      if (condition == 1) break;
    }
    plan::StepInfo info = plan::StepInfo::of(task, 2 * sym::product(matmul.shape()) * right.size(-2));
    info.kernel = "thin_" + info.kernel;
    add_kernels(lowering, std::move(kernels), std::move(info));
  });
}

View widened_weights(Lowering& lowering, const plan::Task& task) {
  const Value right = task.headline().input(1);
  const ThinWeights weights(lowering, task);
  const View widened = lowering.temporary({right.dtype(), {right.size(1), right.size(0)}});
  KernelWriter out(lowering, "thin_matmul.cuh");
  const Indices at = out.each_thread(ir::Shape{right.size(1), sym::floor_div(right.size(0), weights.pack())});
  weights.declare(out, {});
  out.line("const int k = {} * {};", at[1], weights.pack());
  out.line("store({}, weights.at({}, k));", out.writing(widened, {at[0], "k"}), at[0]);
  add_kernel(lowering, std::move(out), task, "dequantize");
  return transposed(widened);
}

}  // namespace lowbeam::cuda
