#include "cpu/fused_program.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "cpu/kernels/convert.h"

namespace lowbeam::cpu {
namespace {

using ir::Value;

RowKernel kernel_for(const Kernels& kernels, Value node) {
  const DType dtype = compute_type(node.inputs().back().dtype());
  if (const auto* unary = node.as<ir::Unary>()) return kernels.unary[dtype][unary->kind];
  if (const auto* binary = node.as<ir::Binary>()) return kernels.binary[dtype][binary->kind];
  if (const auto* reduce = node.as<ir::Reduce>()) return kernels.reduce[dtype][reduce->kind];
  if (const auto* gelu = node.as<ir::Gelu>()) return gelu->tanh_approximation ? kernels.gelu_tanh : kernels.gelu;
  if (const auto* norm = node.as<ir::Norm>()) return norm->centered ? kernels.layer_norm : kernels.rms_norm;
  if (node.is<ir::Softmax>()) return kernels.softmax;
  if (node.is<ir::Select>()) return kernels.choose[dtype];
  bug("{} cannot be part of a fused program", ir::name_of(node.op()));
}

}  // namespace

/// Turns a task's nodes into instructions. Each value gets a slot that holds it in its own dtype, so it is rounded
/// just where the graph says; kernels get their operands converted to dense rows of the compute type.
class FusedProgram::Assembler {
 public:
  Assembler(FusedProgram& program, Lowering& lowering, const plan::Task& task)
      : program_(program), kernels_(lowering.kernels()) {
    const Value product = task.group.product;
    std::vector<plan::View> views = {task.result};
    for (const auto& [value, view] : task.operands) {
      const auto reads_it = [&, operand = value](Value member) {
        return member != product && std::ranges::count(member.inputs(), operand) != 0;
      };
      if (product && std::ranges::none_of(task.group.members, reads_it)) continue;
      slot_of_[value.id()] = static_cast<int>(views.size());
      views.push_back(view);
    }
    plan::merge_axes(views, product || task.group.works_on_rows() ? 1 : 0);
    for (const plan::View& view : views) {
      program.memory_.push_back(lowering.matrices(view));
      slots_.push_back({view.dtype, view.has_dense_rows()});
    }
    program.columns_ = program.memory_.back().columns.size;  // not the result's, which a reduction makes 1
    slots_.push_back({DType::kF32, true});

    for (const Value member : task.group.members) {
      slot_of_[member.id()] = member == product ? converted(program.product_slot(), member.dtype()) : assemble(member);
    }
    store(task.group.members.empty() ? 1 : slot_of_.at(task.group.root().id()));
    share_registers();
  }

 private:
  struct Slot {
    DType dtype;
    bool has_dense_rows;
  };

  int emit(Instruction instruction) {
    instruction.out = static_cast<int>(slots_.size());
    slots_.push_back({instruction.dtype, true});
    program_.instructions_.push_back(instruction);
    return instruction.out;
  }

  int converted(int slot, DType dtype) {
    if (slots_[slot].dtype == dtype && slots_[slot].has_dense_rows) return slot;
    const auto [entry, is_new] = conversions_.emplace(std::pair(slot, dtype), 0);
    if (is_new) entry->second = emit({.dtype = dtype, .in = {slot}});
    return entry->second;
  }

  int assemble(Value node) {
    if (node.is<ir::Cast>()) return converted(slot_of_.at(node.input().id()), node.dtype());
    Instruction instruction{.kernel = kernel_for(kernels_, node), .dtype = compute_type(node.dtype()), .arity = 0};
    for (const Value input : node.inputs()) {
      instruction.in[instruction.arity++] = converted(slot_of_.at(input.id()), compute_type(input.dtype()));
    }
    instruction.needs_rows_apart = !ir::is_elementwise(node.op());
    if (const auto* norm = node.as<ir::Norm>()) instruction.epsilon = static_cast<float>(norm->epsilon);
    return converted(emit(instruction), node.dtype());
  }

  /// Has the last instruction write straight into the result if it can.
  void store(int slot) {
    std::vector<Instruction>& instructions = program_.instructions_;
    const bool is_last = !instructions.empty() && instructions.back().out == slot;
    if (!is_last || (instructions.back().kernel != nullptr && !slots_[0].has_dense_rows)) {
      emit({.dtype = slots_[0].dtype, .in = {slot}});
    }
    instructions.back().out = 0;
  }

  /// So far each instruction has a register of its own. This reuses those that are no longer read.
  void share_registers() {
    const int first_register = program_.product_slot() + 1;
    std::vector<int> reads_left(slots_.size());
    for (const Instruction& instruction : program_.instructions_) {
      for (const int slot : std::span(instruction.in).first(instruction.arity)) ++reads_left[slot];
    }
    std::map<int, int> shared;
    std::set<int> vacant;
    for (Instruction& instruction : program_.instructions_) {
      if (instruction.out >= first_register) {
        if (vacant.empty()) vacant.insert(first_register + program_.registers_++);
        instruction.out = shared[instruction.out] = vacant.extract(vacant.begin()).value();
        program_.widest_element_ = std::max(program_.widest_element_, size_of(instruction.dtype));
      }
      for (int& slot : std::span(instruction.in).first(instruction.arity)) {
        if (slot < first_register) continue;
        if (--reads_left[slot] == 0) vacant.insert(shared[slot]);
        slot = shared[slot];
      }
    }
  }

  FusedProgram& program_;
  const Kernels& kernels_;
  std::vector<Slot> slots_;
  std::map<int, int> slot_of_;
  std::map<std::pair<int, DType>, int> conversions_;
};

FusedProgram::FusedProgram(Lowering& lowering, const plan::Task& task) {
  const Assembler assembler(*this, lowering, task);
}

void FusedProgram::execute(const Kernels& kernels, const Instruction& instruction, Matrix* slots, int64_t rows,
                           int64_t columns) {
  const std::span in = std::span(instruction.in).first(instruction.arity);
  Matrix& out = slots[instruction.out];
  if (instruction.out != 0) {
    // Where all rows are the same, as a bias's or a constant's are, one will do.
    const bool rows_repeat = std::ranges::all_of(in, [&](int slot) { return slots[slot].row_stride == 0; });
    out = {out.data, instruction.dtype, rows_repeat ? 0 : columns, 1};
    if (rows_repeat) rows = 1;
  }
  const auto is_one_run = [&](int slot) { return slots[slot].row_stride == columns * slots[slot].column_stride; };
  if (!instruction.needs_rows_apart && is_one_run(instruction.out) && std::ranges::all_of(in, is_one_run)) {
    columns *= std::exchange(rows, 1);
  }
  if (instruction.kernel == nullptr) {
    convert(kernels, slots[in[0]], out, rows, columns);
    return;
  }
  Row row{.length = columns, .epsilon = instruction.epsilon};
  for (int64_t index = 0; index < rows; ++index) {
    row.out = out.at(index);
    for (size_t i = 0; i < in.size(); ++i) row.in[i] = slots[in[i]].at(index);
    instruction.kernel(row);
  }
}

void FusedProgram::run(const Frame& frame, Scratch& scratch, const Block& block, const Matrix& product) const {
  const int64_t tile_rows = std::clamp<int64_t>(kTileSize / std::max<int64_t>(block.columns, 1), 1, block.rows);
  const int64_t register_size = round_up(tile_rows * block.columns * widest_element_, 64);
  Scratch::Scope scope(scratch);
  auto* slots = scope.take<Matrix>(product_slot() + 1 + registers_);
  auto* registers = scope.take<std::byte>(registers_ * register_size);
  for (int i = 0; i < registers_; ++i) slots[product_slot() + 1 + i] = {registers + i * register_size};

  const int64_t matrix_rows = frame[memory_[0].rows.size];
  for (int64_t done = 0; done < block.rows;) {
    const int64_t matrix = (block.first_row + done) / matrix_rows;
    const int64_t row = (block.first_row + done) % matrix_rows;
    const int64_t rows = std::min({tile_rows, block.rows - done, matrix_rows - row});
    for (size_t i = 0; i < memory_.size(); ++i) slots[i] = memory_[i].at(frame, matrix).from(row, block.first_column);
    slots[product_slot()] = product.from(done, 0);
    for (const Instruction& instruction : instructions_) {
      execute(frame.kernels, instruction, slots, rows, block.columns);
    }
    done += rows;
  }
}

}  // namespace lowbeam::cpu
