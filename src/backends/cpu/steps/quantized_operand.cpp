#include "backends/cpu/steps/quantized_operand.h"

#include <cstring>

#include "backends/cpu/integer_layers.h"
#include "ir/quantization.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {

Layout layout_of_integers(ir::Value matmul) {
  if (ir::reads_nibbles(matmul.input(1))) return Layout::kNibbles;
  return reads_nibble_blocks(matmul) ? Layout::kFiveBits : Layout::kBytes;
}

QuantizedOperand::QuantizedOperand(Lowering& lowering, const plan::Task& task) {
  const ir::Value right = task.group.matmul.input(1);
  const ir::Expr groups = ir::block_count(right.inputs(), right.rank() - 2);
  const auto part = [&](ir::Value operand, const ir::Shape& shape, Layout layout) -> Part {
    const bool can_be_loaded = is_byte(operand.dtype()) || compute_type(operand.dtype()) == DType::kF32;
    if (operand.is<ir::Weight>() && operand.shape() == shape && operand.rank() <= 3 && can_be_loaded) {
      return {operand.dtype(), lowering.packed(operand, layout), {}};
    }
    plan::View view = task.view_of(operand);
    view.shape = shape;  // an axis of size 1 has stride 0
    return {operand.dtype(), std::nullopt, lowering.matrices(view), operand.number()};
  };
  const ir::Shape by_group = ir::with_size(right.shape(), right.rank() - 2, groups);
  layout_ = layout_of_integers(task.group.matmul);
  depth_ = lowering.size(right.size(-2));
  groups_ = lowering.size(groups);
  columns_ = lowering.size(right.size(-1));
  integers_ = part(right.input(0), right.shape(), layout_);
  parameters_ = {part(right.input(1), by_group, Layout::kPanels), part(right.input(2), by_group, Layout::kPanels)};
}

QuantizedPanels QuantizedOperand::panels(const Frame& frame, Scratch::Scope& scope, int64_t matrix, int64_t first,
                                         int64_t count) const {
  const int64_t width = frame.kernels.panel_width;
  IntegerPanels integers{nullptr, integers_.dtype, quantized_bits(layout_), frame[depth_], width};
  if (integers_.packed_buffer) {
    integers.words = reinterpret_cast<uint32_t*>(frame.buffers[*integers_.packed_buffer]);
    integers = integers.after(matrix, frame[columns_]).from(first);
  } else {
    integers.words = scope.take<uint32_t>(integers.word_count(count));
    pack(frame.kernels, integers_.unpacked.at(frame, matrix).from(0, first), integers, count);
  }
  const auto panels_of = [&](const Part& part) {
    if (part.packed_buffer) {
      const Panels all{frame.buffers[*part.packed_buffer], part.dtype, frame[groups_], width};
      return all.after(matrix, frame[columns_]).from(first);
    }
    if (part.constant == 0) {  // as zero points often are, and bytes are the quickest to fill
      const Panels bytes{scope.take<int8_t>(round_up(count, width) * frame[groups_]), DType::kI8, frame[groups_],
                         width};
      std::memset(bytes.data, 0, bytes.size_in_bytes(count));
      return bytes;
    }
    const Panels floats{scope.take<float>(round_up(count, width) * frame[groups_]), DType::kF32, frame[groups_], width};
    if (part.constant) {
      std::fill_n(static_cast<float*>(floats.data), round_up(count, width) * floats.depth, *part.constant);
      return floats;
    }
    pack(frame.kernels, part.unpacked.at(frame, matrix).from(0, first), floats, count);
    return floats;
  };
  return {integers, panels_of(parameters_[0]), panels_of(parameters_[1])};
}

}  // namespace lowbeam::cpu
