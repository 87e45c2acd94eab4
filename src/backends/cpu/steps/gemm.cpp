// Matmuls that share a left operand. Each one's epilogue is applied while its result is still in the cache.
#include "backends/cpu/steps/fused_matmul.h"
#include "backends/cpu/steps/left_operand.h"

namespace lowbeam::cpu {
namespace {

class GemmStep : public Step {
 public:
  GemmStep(Lowering& lowering, const plan::HorizontalGroup& group) : left_(lowering, group[0][0]) {
    for (const plan::Band& band : group) {
      Band& matmuls = bands_.emplace_back();
      for (const plan::Task& task : band) matmuls.emplace_back(lowering, task);
    }
  }

  void run(const Frame& frame) const override {
    const Matrices& left = left_.elements();
    const int64_t batches = left.count(frame);
    const int64_t rows = frame[left.rows.size];
    if (batches == 0) return;
    const Blocking blocking = choose_blocking(frame, batches, rows);
    const auto blocks_across = [&](const Band& band) {
      return ceil_quotient(band[0].columns(frame), blocking.columns);
    };
    int64_t across = 0;
    for (const Band& band : bands_) across += blocks_across(band);
    const int64_t down = ceil_quotient(rows, blocking.rows);
    Scratch::Scope scope(frame.scratch[0]);
    const IntegerRows integers = left_.is_quantized() ? left_.prepare(frame, scope) : IntegerRows();

    frame.pool.run(batches * down * across, blocking.pieces, [&](const Portion& portion, int thread) {
      const int64_t task = portion.task;
      const int64_t batch = task / across / down;
      const int64_t top = task / across % down * blocking.rows;
      const auto [skipped, height] = portion.of(std::min(blocking.rows, rows - top), tile_rows(frame));
      const int64_t row = top + skipped;
      int64_t index = task % across;
      auto band = bands_.begin();
      while (index >= blocks_across(*band)) index -= blocks_across(*band++);
      const int64_t column = index * blocking.columns;
      const Block block{batch * rows + row, height, column,
                        std::min(blocking.columns, band->front().columns(frame) - column)};
      const void* next_task = nullptr;
      if (portion.first == 0 && task % across + 1 < across) {
        next_task = index + 1 < blocks_across(*band) ? band[0][0].address_of(frame, {batch, column + blocking.columns})
                                                     : band[1][0].address_of(frame, {batch, 0});
      }
      for (auto matmul = band->begin(); matmul != band->end(); ++matmul) {
        if (left_.is_quantized()) {
          matmul->compute(frame, frame.scratch[thread], integers.from(block.first_row), {batch, column}, block);
          continue;
        }
        const void* next = matmul + 1 == band->end() ? next_task : matmul[1].address_of(frame, {batch, column});
        matmul->compute(frame, frame.scratch[thread], left.at(frame, batch).from(row, 0), {batch, column}, block, next,
                        rows);
      }
    });
  }

 private:
  using Band = std::vector<FusedMatMul>;

  int64_t tile_rows(const Frame& frame) const {
    return left_.is_quantized() ? frame.kernels.quantized.tile_rows : frame.kernels.tile_rows;
  }

  Blocking choose_blocking(const Frame& frame, int64_t batches, int64_t rows) const {
    const FusedMatMul& first = bands_[0][0];
    const int64_t depth = frame[left_.elements().columns.size];
    if (first.wants_wide_blocks(frame, rows)) {
      int64_t columns = 0;
      for (const Band& band : bands_) columns += band[0].columns(frame);
      // Panels of floats are read several at a time, which works best with one block for each thread.
      const int64_t parts = (first.is_packed() && !first.is_quantized() ? 1 : 2) * int64_t{frame.pool.size()};
      return Blocking::of_few_rows(frame.kernels, rows, columns, depth, ceil_quotient(parts, batches));
    }
    Blocking blocking = Blocking::of(frame.kernels, rows, first.columns(frame), depth,
                                     ceil_quotient(frame.tasks_wanted(), batches * std::ssize(bands_)),
                                     batches == 1 && first.is_packed() ? frame.pool.size() : 1);
    if (left_.is_quantized()) {
      blocking.rows = round_up(ceil_quotient(rows, ceil_quotient(rows, blocking.rows)), tile_rows(frame));
    }
    return blocking;
  }

  LeftOperand left_;
  std::vector<Band> bands_;
};

}  // namespace

void lower_gemm(Lowering& lowering, const plan::HorizontalGroup& group) {
  sym::Expr results = 0;
  for (const plan::Band& band : group) results = results + std::ssize(band) * sym::product(band[0].result.shape);
  lowering.add(std::make_unique<GemmStep>(lowering, group), group,
               2 * results * group[0][0].group.matmul.input().size(-1));
}

}  // namespace lowbeam::cpu
