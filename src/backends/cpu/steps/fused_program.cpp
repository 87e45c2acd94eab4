#include "backends/cpu/steps/fused_program.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/convert.h"

namespace lowbeam::cpu {

void FusedProgram::execute(const Kernels& kernels, const Instruction& instruction, Matrix* slots, Link* links,
                           int64_t rows, int64_t columns) const {
  const std::vector<int>& in = instruction.in;
  Matrix& out = slots[instruction.out];
  if (instruction.out > matmul_slot()) {
    // If all rows are the same, as for a bias or a constant, only one is computed.
    const bool rows_repeat = std::ranges::all_of(in, [&](int slot) { return slots[slot].row_stride == 0; });
    out = {out.data, instruction.dtype, rows_repeat ? 0 : columns, 1};
    if (rows_repeat) rows = 1;
  }
  const auto is_one_run = [&](int slot) { return slots[slot].row_stride == columns * slots[slot].column_stride; };
  if (!instruction.needs_rows_apart && is_one_run(instruction.out) && std::ranges::all_of(in, is_one_run)) {
    columns *= std::exchange(rows, 1);
  }
  if (instruction.is_conversion()) {
    Matrix from = slots[in[0]];
    if (instruction.reinterprets) from.dtype = out.dtype;
    convert(kernels, from, out, rows, columns);
    return;
  }
  if (instruction.kernel == nullptr) {
    for (size_t i = 1; i < in.size(); ++i) links[i - 1] = {instruction.links[i - 1], slots[in[i]]};
    kernels.chain(slots[in[0]], {links, in.size() - 1}, out, rows, columns);
    return;
  }
  Row row{.length = columns, .epsilon = instruction.epsilon, .span = instruction.span};
  for (int64_t index = 0; index < rows; ++index) {
    row.out = out.at(index);
    for (size_t i = 0; i < in.size(); ++i) row.in[i] = slots[in[i]].at(index);
    instruction.kernel(row);
  }
}

std::optional<InlineEpilogue> FusedProgram::as_inline_epilogue(const Frame& frame, Scratch::Scope& scope,
                                                               const Block& block) const {
  const int64_t matrix_rows = frame[memory_[0].rows.size];
  const int64_t row = block.first_row % matrix_rows;
  if (!starts_with_chain_ || row + block.rows > matrix_rows) return std::nullopt;
  const auto corner_of = [&](int slot) {
    return memory_[slot].at(frame, block.first_row / matrix_rows).from(row, block.first_column);
  };
  const Instruction& chain = instructions_[0];
  const std::span links(scope.take<Link>(std::ssize(chain.links)), chain.links.size());
  for (size_t i = 0; i < links.size(); ++i) links[i] = {chain.links[i], corner_of(chain.in[i + 1])};
  return InlineEpilogue{links, corner_of(0)};
}

EpiloguePrefetches FusedProgram::prefetches(const Frame& frame, const Block& block) const {
  const int64_t matrix_rows = frame[memory_[0].rows.size];
  EpiloguePrefetches found;
  for (const Matrices& matrices : memory_) {
    EpiloguePrefetch& hint = &matrices == memory_.data() ? found.result : found.operand;
    const bool is_whole = frame[matrices.rows.stride] != 0 && frame[matrices.columns.stride] == 1;
    if (!is_whole || matrices.dtype != DType::kF32 || hint.start != 0) continue;
    const Matrix matrix = matrices.at(frame, block.first_row / matrix_rows);
    hint = {reinterpret_cast<uintptr_t>(matrix.at(block.first_row % matrix_rows, block.first_column)),
            matrix.row_stride * size_of(matrix.dtype)};
  }
  return found;
}

void FusedProgram::run(std::span<const Instruction> instructions, const Frame& frame, Scratch& scratch,
                       const Block& block, const Matrix& matmul_result) const {
  const int64_t tile_rows = std::clamp<int64_t>(kTileSize / std::max<int64_t>(block.columns, 1), 1, block.rows);
  const int64_t register_size = round_up(tile_rows * block.columns * widest_element_, 64);
  Scratch::Scope scope(scratch);
  auto* slots = scope.take<Matrix>(matmul_slot() + 1 + registers_);
  auto* links = scope.take<Link>(longest_chain_);
  auto* registers = scope.take<std::byte>(registers_ * register_size);
  for (int i = 0; i < registers_; ++i) slots[matmul_slot() + 1 + i] = {registers + i * register_size};

  const int64_t matrix_rows = frame[memory_[0].rows.size];
  for (int64_t done = 0; done < block.rows;) {
    const int64_t matrix = (block.first_row + done) / matrix_rows;
    const int64_t row = (block.first_row + done) % matrix_rows;
    const int64_t rows = std::min({tile_rows, block.rows - done, matrix_rows - row});
    for (size_t i = 0; i < memory_.size(); ++i) slots[i] = memory_[i].at(frame, matrix).from(row, block.first_column);
    slots[matmul_slot()] = matmul_result.from(done, 0);
    for (const Instruction& instruction : instructions) {
      execute(frame.kernels, instruction, slots, links, rows, block.columns);
    }
    done += rows;
  }
}

}  // namespace lowbeam::cpu
