// Compiles the nodes of a task into a `FusedProgram`.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backends/cpu/steps/fused_program.h"
#include "base/error.h"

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
  if (node.is<ir::RotateHalf>()) return kernels.rotate_half;
  if (node.is<ir::Select>()) return kernels.choose[dtype];
  bug("{} cannot be part of a fused program", ir::name_of(node.op()));
}

}  // namespace

/// Turns a task's nodes into instructions. Each value gets a slot in its own dtype, so it is rounded exactly where the
/// graph says. Kernels get their operands converted to dense rows of the compute type.
class FusedProgram::Assembler {
 public:
  Assembler(FusedProgram& program, Lowering& lowering, const plan::Task& task)
      : program_(program), kernels_(lowering.kernels()) {
    const Value matmul = task.group.matmul;
    std::vector<plan::View> views = {task.result};
    for (const auto& [value, view] : task.operands) {
      const auto reads_it = [&, operand = value](Value member) {
        return member != matmul && std::ranges::count(member.inputs(), operand) != 0;
      };
      if (matmul && std::ranges::none_of(task.group.members, reads_it)) continue;
      slot_of_[value.id()] = static_cast<int>(views.size());
      views.push_back(view);
    }
    plan::merge_axes(views, matmul || task.group.works_on_rows() ? 1 : 0);
    for (const plan::View& view : views) {
      program.memory_.push_back(lowering.matrices(view));
      slots_.push_back({view.dtype, view.has_dense_rows(), view.rank() > 0 && view.strides.back() == 0});
    }
    program.columns_ = program.memory_.back().columns.size;  // not the result's, which a reduction makes 1
    slots_.push_back({DType::kF32, true});

    for (const Value member : task.group.members) {
      slot_of_[member.id()] = member == matmul ? converted(program.matmul_slot(), member.dtype()) : assemble(member);
    }
    store(task.group.members.empty() ? 1 : slot_of_.at(task.group.root().id()));
    join_silus();
    join_chains();
    find_first_chain();
    share_registers();
  }

 private:
  struct Slot {
    DType dtype;
    bool has_dense_rows;
    bool has_constant_rows = false;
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

  int link_operand(Value value) {
    const int slot = slot_of_.at(value.id());
    return slots_[slot].dtype == DType::kF32 && slots_[slot].has_constant_rows ? slot : converted(slot, DType::kF32);
  }

  int assemble(Value node) {
    if (node.is<ir::Cast>()) return converted(slot_of_.at(node.input().id()), node.dtype());
    if (node.is<ir::Bitcast>()) {
      return emit({.dtype = node.dtype(), .in = {slot_of_.at(node.input().id())}, .reinterprets = true});
    }
    if (const auto* binary = node.as<ir::Binary>();
        binary != nullptr && Link::can_be(binary->kind) && compute_type(node.dtype()) == DType::kF32) {
      return converted(
          emit({.in = {link_operand(node.input(0)), link_operand(node.input(1))}, .links = {binary->kind}}),
          node.dtype());
    }
    Instruction instruction{.kernel = kernel_for(kernels_, node), .dtype = compute_type(node.dtype())};
    for (const Value input : node.inputs()) {
      instruction.in.push_back(converted(slot_of_.at(input.id()), compute_type(input.dtype())));
    }
    instruction.needs_rows_apart = !ir::is_elementwise(node.op());
    if (const auto* norm = node.as<ir::Norm>()) instruction.epsilon = static_cast<float>(norm->epsilon);
    if (const auto* rotation = node.as<ir::RotateHalf>()) instruction.span = rotation->span;
    return converted(emit(instruction), node.dtype());
  }

  /// Makes the last instruction write straight into the result if it can, and appends a copy otherwise.
  void store(int slot) {
    std::vector<Instruction>& instructions = program_.instructions_;
    const bool is_last = !instructions.empty() && instructions.back().out == slot;
    if (!is_last || (!instructions.back().is_conversion() && !slots_[0].has_dense_rows)) {
      emit({.dtype = slots_[0].dtype, .in = {slot}});
    }
    instructions.back().out = 0;
  }

  std::vector<int> count_reads() const {
    std::vector<int> reads(slots_.size());
    for (const Instruction& instruction : program_.instructions_) {
      for (const int slot : instruction.in) ++reads[slot];
    }
    return reads;
  }

  /// x * sigmoid(x) becomes one instruction.
  void join_silus() {
    const std::vector<int> reads = count_reads();
    std::vector<Instruction>& instructions = program_.instructions_;
    for (size_t i = 0; i + 1 < instructions.size(); ++i) {
      const Instruction& first = instructions[i];
      const Instruction& second = instructions[i + 1];
      if (first.kernel == kernels_.unary[DType::kF32][UnaryKind::kSigmoid] && reads[first.out] == 1 &&
          second.links == std::vector{BinaryKind::kMul} &&
          std::ranges::is_permutation(second.in, std::array{first.in[0], first.out})) {
        instructions[i] = {.kernel = kernels_.silu, .out = second.out, .in = first.in};
        instructions.erase(instructions.begin() + static_cast<std::ptrdiff_t>(i) + 1);
      }
    }
  }

  /// Merges a chain into the chain that computes its first operand, if it is the only user. Each starts with one link.
  void join_chains() {
    const std::vector<int> reads = count_reads();
    std::vector<Instruction> joined;
    const auto chain_into = [&](int slot) {
      return std::ranges::find_if(joined, [&](const Instruction& earlier) {
        return earlier.out == slot && !earlier.links.empty() && reads[slot] == 1;
      });
    };
    for (Instruction& instruction : program_.instructions_) {
      if (!instruction.links.empty()) {
        std::vector<int>& in = instruction.in;
        const BinaryKind kind = instruction.links.front();
        const bool commutes = kind == BinaryKind::kAdd || kind == BinaryKind::kMul;
        const bool second_leads = in[1] == program_.matmul_slot() || chain_into(in[1]) != joined.end();
        if (commutes && chain_into(in[0]) == joined.end() && second_leads) std::swap(in[0], in[1]);
        if (const auto earlier = chain_into(in[0]); earlier != joined.end()) {
          earlier->in.push_back(in[1]);
          earlier->links.push_back(kind);
          instruction = {.out = instruction.out, .in = earlier->in, .links = earlier->links};
          joined.erase(earlier);
        }
        program_.longest_chain_ = std::max(program_.longest_chain_, std::ssize(instruction.links));
      }
      joined.push_back(instruction);
    }
    program_.instructions_ = std::move(joined);
  }

  /// Sees whether the program starts with a chain that is the only reader of the matmul's result, and whose other
  /// operands lie in memory that the result does not alias. Such a chain works in place. A copy counts as an empty
  /// chain.
  void find_first_chain() {
    Instruction& first = program_.instructions_.front();
    const int sums = program_.matmul_slot();
    const auto lies_elsewhere = [&](int slot) {
      return slot < sums && program_.memory_[slot].buffer != program_.memory_[0].buffer;
    };
    program_.starts_with_chain_ = first.kernel == nullptr && first.dtype == DType::kF32 && first.in[0] == sums &&
                                  count_reads()[sums] == 1 && slots_[first.out].has_dense_rows &&
                                  std::all_of(first.in.begin() + 1, first.in.end(), lies_elsewhere);
    if (!program_.starts_with_chain_ || first.out == 0) return;
    const int result = std::exchange(first.out, sums);
    for (Instruction& instruction : program_.instructions_) std::ranges::replace(instruction.in, result, sums);
  }

  /// Register allocation: each instruction starts with its own register, and this reuses registers once they are dead.
  void share_registers() {
    const int first_register = program_.matmul_slot() + 1;
    std::vector<int> reads_left = count_reads();
    std::map<int, int> shared;
    std::set<int> vacant;
    for (Instruction& instruction : program_.instructions_) {
      if (instruction.out >= first_register) {
        if (vacant.empty()) vacant.insert(first_register + program_.registers_++);
        instruction.out = shared[instruction.out] = vacant.extract(vacant.begin()).value();
        program_.widest_element_ = std::max(program_.widest_element_, size_of(instruction.dtype));
      }
      for (int& slot : instruction.in) {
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

}  // namespace lowbeam::cpu
