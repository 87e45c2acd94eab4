// Convolutions of channels-last images, with cuDNN.
#include "backends/cuda/steps/library.h"

namespace lowbeam::cuda {

using plan::View;

void lower_convolution(Lowering& lowering, const plan::Task& original) {
  const ir::Value node = original.headline();
  const ir::Value filters = node.input(1);
  const auto is_dense = [](const View& view) {
    return view.strides == View::dense(0, {view.dtype, view.shape}).strides && is_aligned(view.offset, view.dtype);
  };
  const auto problem_of = [op = *node.as<ir::PatchMatMul>()](std::span<const ConcreteView> in) {
    return convolution_problem(op, in[0], in[1]);
  };

  with_result_for_library(lowering, original, node.shape(), is_dense, [&](plan::Task& task, const View& result) {
    const View input = operand_for_library(lowering, task, node.input(0), node.input(0).shape(), is_dense);
    // With its last two axes swapped, the stack has one filter after another, which is cuDNN's order.
    View& stack = task.operands.back().second;
    const ir::Axes swap = {0, 2, 1};
    stack = filters.is<ir::Weight>() ? lowering.transposed(filters)
                                     : lowering.dense_copy(filters, stack.permuted(swap)).permuted(swap);
    add_library_step(lowering, task, {result, input, stack}, problem_of,
                     2 * sym::product(node.shape()) * filters.size(1));
  });
}

}  // namespace lowbeam::cuda
