// Matmuls, with cuBLASLt unless they are thin. A bias, and either a GELU or a residual, are fused as the epilogue.
#include <algorithm>

#include "backends/cuda/steps/library.h"
#include "backends/cuda/steps/thin_matmul.h"
#include "ir/quantization.h"

namespace lowbeam::cuda {
namespace {

using ir::Value;
using plan::View;

/// The shape of an operand of the matmul, or of its result, as [batch, rows, columns].
ir::Shape as_stack(Value matmul, Value matrix) {
  const int rows = matmul.input(1).rank() > 2 ? 1 : matrix.rank() - 1;
  const ir::Shape outer = ir::leading(matrix.shape(), 1);
  return {sym::product(ir::leading(outer, rows)), sym::product(ir::trailing(outer, rows)), matrix.size(-1)};
}

/// A check on symbolic sizes. `gemm_problem` makes the final one, once the sizes are known.
bool is_dense_along(const View& stack, int axis) {
  const int other = 3 - axis;
  return (stack.shape[axis] == 1 || stack.strides[axis] == 1) &&
         (stack.shape[other] == 1 ||
          (stack.strides[other] != 0 && sym::less(stack.strides[other], stack.shape[axis]) != 1));
}

bool is_row_major(const View& stack) { return is_dense_along(stack, 2); }

bool has_either_order(const View& stack) { return is_dense_along(stack, 2) || is_dense_along(stack, 1); }

bool is_epilogue(const plan::Task& next, Value matmul) {
  if (next.role != plan::Task::Role::kWork || next.group.members.size() != 1) return false;
  const Value node = next.group.root();
  const auto has_row_major_layout = [&](const View& view) {
    const std::optional<View> stack = view.reshaped(as_stack(matmul, matmul));
    return stack && is_row_major(*stack);
  };
  if (std::ranges::count(node.inputs(), matmul) != 1 || !has_row_major_layout(next.result)) return false;
  // cuBLASLt's tanh may be a coarse approximation, which is acceptable only in half precision.
  if (const auto* gelu = node.as<ir::Gelu>()) return gelu->tanh_approximation && is_half(node.dtype());
  return node.is(BinaryKind::kAdd) && has_row_major_layout(next.view_of(residual_of(next, matmul)));
}

void lower_for_cublas(Lowering& lowering, const plan::Task& original) {
  const Value matmul = original.headline();
  const Value right = matmul.input(1);
  const Value residual = residual_of(original, matmul);
  const bool has_bias = matmul.is<ir::Linear>();
  const auto problem_of = [has_bias, has_residual = static_cast<bool>(residual),
                           has_gelu = original.group.root().is<ir::Gelu>()](std::span<const ConcreteView> in) {
    std::optional<GemmProblem> problem =
        gemm_problem(in[0], in[2], in[1], has_residual ? std::optional(in.back()) : std::nullopt);
    if (problem) problem->has_bias = has_bias, problem->has_gelu = has_gelu;
    return problem;
  };

  const auto lower = [&](plan::Task& task, const View& result) {
    if (ir::is_fused_operand(right)) {
      task.operands.emplace_back(right, widened_weights(lowering, task));
    } else if (right.is<ir::Weight>()) {
      std::ranges::find(task.operands, right, &std::pair<Value, View>::first)->second = lowering.transposed(right);
    }
    std::vector<View> operands = {result};
    for (const Value operand : {right, matmul.input(0)}) {
      operands.push_back(operand_for_library(lowering, task, operand, as_stack(matmul, operand), has_either_order));
    }
    if (has_bias) {
      const auto accepts = [](const View& bias) {
        return bias.has_dense_rows() && is_aligned(bias.offset, bias.dtype);
      };
      operands.push_back(operand_for_library(lowering, task, matmul.input(2), {matmul.size(-1)}, accepts));
    }
    if (residual) operands.push_back(operand_for_library(lowering, task, residual, result.shape, is_row_major));
    add_library_step(lowering, task, operands, problem_of, 2 * sym::product(matmul.shape()) * right.size(-2));
  };
  with_result_for_library(lowering, original, as_stack(matmul, matmul), is_row_major, lower);
}

}  // namespace

void add_copies_for_gemms(plan::Schedule& schedule) {
  const auto new_buffer = [&](Value value) {
    schedule.buffers.push_back({plan::Buffer::Kind::kScratch, value.type()});
    return View::dense(static_cast<int>(schedule.buffers.size()) - 1, value.type());
  };
  std::vector<plan::Task> tasks;
  for (plan::Task& task : schedule.tasks) {
    const Value matmul = task.group.members.empty() ? Value() : task.headline();
    if (!matmul || (!matmul.is<ir::Linear>() && !matmul.is<ir::MatMul>())) {
      tasks.push_back(std::move(task));
      continue;
    }
    auto& [left, view] = task.operands.front();
    if (!view.reshaped(as_stack(matmul, left))) {
      tasks.push_back({{}, {{left, view}}, new_buffer(left)});
      view = tasks.back().result;
    }
    const View wanted = task.result;
    const bool fits = wanted.reshaped(as_stack(matmul, matmul)).has_value();
    if (!fits) task.result = new_buffer(matmul);
    tasks.push_back(std::move(task));
    if (!fits) tasks.push_back({{}, {{matmul, tasks.back().result}}, wanted});
  }
  schedule.tasks = std::move(tasks);
}

void attach_epilogues(const ir::Graph& graph, std::vector<plan::Task>& tasks) {
  const ir::PerValue<int> uses = ir::count_uses(graph);
  std::vector<plan::Task> joined;
  for (plan::Task& task : tasks) {
    plan::Task* last = joined.empty() || joined.back().group.members.size() != 1 ? nullptr : &joined.back();
    const Value matmul = last != nullptr ? last->group.root() : Value();
    const bool takes_epilogue = matmul && (matmul.is<ir::Linear>() || matmul.is<ir::MatMul>()) && uses[matmul] == 1;
    // The tasks stay separate if the result overwrites an operand of the matmul, as a loop-carried value may.
    const auto is_overwritten = [&](const auto& operand) { return operand.second.buffer == task.result.buffer; };
    if (!takes_epilogue || !is_epilogue(task, matmul) || std::ranges::any_of(last->operands, is_overwritten)) {
      joined.push_back(std::move(task));
      continue;
    }
    last->group = {{matmul, task.group.root()}, matmul};
    last->result = task.result;
    for (const auto& operand : task.operands) {
      const bool is_listed = std::ranges::count(last->operands, operand.first, &std::pair<Value, View>::first) != 0;
      if (operand.first != matmul && !is_listed) last->operands.push_back(operand);
    }
  }
  tasks = std::move(joined);
}

void lower_gemm(Lowering& lowering, const plan::Task& task) {
  const Expr thin = task.headline().is<ir::GroupedMatMul>() ? 1 : is_thin(task);
  lowering.only_if(thin, [&] { lower_thin_matmul(lowering, task); });
  lowering.only_if(1 - thin, [&] { lower_for_cublas(lowering, task); });
}

}  // namespace lowbeam::cuda
