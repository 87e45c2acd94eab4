#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/steps/lowering.h"

namespace lowbeam::cpu {

/// A rectangle of a result. All axes but the last are flattened into rows.
struct Block {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

/// The elementwise and row-wise nodes of a task, as a list of kernel calls that is interpreted over one small tile
/// after another. Intermediate values stay in L1, and the operands and the result are accessed in place where possible.
class FusedProgram {
 public:
  /// Elements in a tile: enough to hide the cost of interpreting, and few enough for several to fit in L1.
  static constexpr int64_t kTileSize = 2048;

  FusedProgram(Lowering& lowering, const plan::Task& task);

  int64_t rows(const Frame& frame) const { return memory_[0].count(frame) * frame[memory_[0].rows.size]; }
  int64_t columns(const Frame& frame) const { return frame[columns_]; }

  /// The addresses of this block in the result and in any operand of the same size, such as a residual.
  EpiloguePrefetches prefetches(const Frame& frame, const Block& block) const;

  /// If the program starts with a chain that a kernel can apply to this block of a matmul's result, returns that chain.
  /// Unless it is the whole program, the caller must redirect its `out` to a buffer, and pass that to `finish`.
  std::optional<InlineEpilogue> as_inline_epilogue(const Frame& frame, Scratch::Scope& scope, const Block& block) const;

  bool is_one_chain() const { return starts_with_chain_ && instructions_.size() == 1; }

  /// If the task has a matmul, `matmul_result` holds this block of its result in float32, and is overwritten. If the
  /// task has row-wise nodes, the block must consist of whole rows.
  void run(const Frame& frame, Scratch& scratch, const Block& block, const Matrix& matmul_result = {}) const {
    run(instructions_, frame, scratch, block, matmul_result);
  }

  /// Runs what follows the inline epilogue.
  void finish(const Frame& frame, Scratch& scratch, const Block& block, const Matrix& chain_result) const {
    run(std::span(instructions_).subspan(1), frame, scratch, block, chain_result);
  }

 private:
  class Assembler;

  /// Slots are numbered in this order: the result, the operands in memory, the matmul's result, and the registers.
  struct Instruction {
    /// Null for a conversion or a chain.
    RowKernel kernel = nullptr;
    int out = 0;
    DType dtype = DType::kF32;
    std::vector<int> in{};
    /// For a chain, the operation that applies each input after the first.
    std::vector<BinaryKind> links{};
    /// Makes a conversion copy the bits.
    bool reinterprets = false;
    bool needs_rows_apart = false;
    float epsilon = 0;
    int64_t span = 0;

    bool is_conversion() const { return kernel == nullptr && links.empty(); }
  };

  int matmul_slot() const { return static_cast<int>(memory_.size()); }
  void run(std::span<const Instruction> instructions, const Frame& frame, Scratch& scratch, const Block& block,
           const Matrix& matmul_result) const;
  void execute(const Kernels& kernels, const Instruction& instruction, Matrix* slots, Link* links, int64_t rows,
               int64_t columns) const;

  std::vector<Matrices> memory_;
  Size columns_{};
  std::vector<Instruction> instructions_;
  /// Whether the first instruction is a chain from the matmul's result, which it replaces or stores.
  bool starts_with_chain_ = false;
  int registers_ = 0;
  int64_t longest_chain_ = 0;
  int64_t widest_element_ = 1;
};

}  // namespace lowbeam::cpu
