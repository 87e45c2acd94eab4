// Matmuls that share a left operand. Each one's epilogue is applied while its result is still in the cache.
#include <algorithm>
#include <ranges>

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
    if (streams_weights(frame)) return run_few_rows(frame);
    const Grid grid = grid_of(frame);
    if (grid.tasks == 0) return;
    const Blocking& blocking = grid.blocking;
    const int64_t rows = frame[left.rows.size];
    Scratch::Scope scope(frame.scratch[0]);
    const IntegerRows integers = left_.is_quantized() ? left_.prepare(frame, scope) : IntegerRows();

    frame.pool.run(grid.tasks, blocking.pieces, [&](const Portion& portion, int thread) {
      const auto [band, right, top] = locate(frame, grid, portion.task);
      const auto [skipped, height] = portion.of(std::min(blocking.rows, rows - top), left_.tile_rows(frame.kernels));
      const int64_t row = top + skipped;
      const Block block{right.matrix * rows + row, height, right.first,
                        std::min(blocking.columns, band.front().columns(frame) - right.first)};
      for (auto matmul = band.begin(); matmul != band.end(); ++matmul) {
        if (left_.is_quantized()) {
          matmul->compute(frame, frame.scratch[thread], integers.from(block.first_row), right, block);
          continue;
        }
        Lookahead next;
        if (matmul + 1 != band.end()) {
          next = matmul[1].first_slab(frame, right);
        } else if (portion.first == 0 && rows > frame.kernels.tile_rows) {
          next = weights_after(frame, grid, portion.task, thread);
        }
        matmul->compute(frame, frame.scratch[thread], left.at(frame, right.matrix).from(row, 0), right, block, next,
                        rows);
      }
    });
  }

  Lookahead first_weights(const Frame& frame, int thread) const override {
    const Grid grid = grid_of(frame);
    return grid.tasks == 0 ? Lookahead() : weights_of(frame, grid, frame.pool.first_task(thread, grid.tasks));
  }

 private:
  using Band = std::vector<FusedMatMul>;

  /// There is a task for each block. They are numbered across all bands first, then down, and then by matrix.
  struct Grid {
    Blocking blocking{};
    int64_t across = 0;
    int64_t down = 0;
    int64_t tasks = 0;

    int64_t blocks_in(const Frame& frame, const Band& band) const {
      return ceil_quotient(band[0].columns(frame), blocking.columns);
    }
  };

  struct Location {
    const Band& band;
    FusedMatMul::Columns right;
    int64_t top;
  };

  bool streams_weights(const Frame& frame) const {
    const int64_t rows = frame[left_.elements().rows.size];
    const auto suits = [&](const Band& band) { return band[0].is_packed() && band[0].wants_wide_blocks(frame, rows); };
    return rows > 0 && left_.elements().count(frame) == 1 && std::ranges::all_of(bands_, suits);
  }

  /// The time goes into reading weights. So each thread gets an equal share of all the bands' columns, in long runs.
  void run_few_rows(const Frame& frame) const {
    const int64_t rows = frame[left_.elements().rows.size];
    const int64_t width = frame.kernels.panel_width;
    int64_t panels = 0;
    for (const Band& band : bands_) panels += ceil_quotient(band[0].columns(frame), width);
    const Blocking widest = Blocking::of_few_rows(frame.kernels, rows, panels * width,
                                                  frame[left_.elements().columns.size], frame.pool.size());
    int64_t tasks = ceil_quotient(panels * width, widest.columns);
    if (tasks > frame.pool.size()) tasks = round_up(tasks, frame.pool.size());
    Scratch::Scope scope(frame.scratch[0]);
    const IntegerRows integers = left_.is_quantized() ? left_.prepare(frame, scope) : IntegerRows();

    frame.pool.run(tasks, [&](int64_t task, int thread) {
      int64_t begin = panels * task / tasks * width;
      int64_t end = panels * (task + 1) / tasks * width;
      for (const Band& band : bands_) {
        const int64_t columns = band[0].columns(frame);
        const FusedMatMul::Columns right{0, std::max<int64_t>(begin, 0)};
        const Block block{0, rows, right.first, std::min(end, columns) - right.first};
        for (auto matmul = band.begin(); matmul != band.end() && block.columns > 0; ++matmul) {
          left_.is_quantized()
              ? matmul->compute(frame, frame.scratch[thread], integers, right, block)
              : matmul->compute(frame, frame.scratch[thread], left_.elements().at(frame, 0), right, block, {}, rows);
        }
        begin -= round_up(columns, width), end -= round_up(columns, width);
      }
    });
  }

  Grid grid_of(const Frame& frame) const {
    const int64_t batches = left_.elements().count(frame);
    const int64_t rows = frame[left_.elements().rows.size];
    if (batches == 0) return {};
    Grid grid{choose_blocking(frame, batches, rows)};
    for (const Band& band : bands_) grid.across += grid.blocks_in(frame, band);
    grid.down = ceil_quotient(rows, grid.blocking.rows);
    grid.tasks = batches * grid.down * grid.across;
    return grid;
  }

  Location locate(const Frame& frame, const Grid& grid, int64_t task) const {
    int64_t index = task % grid.across;
    auto band = bands_.begin();
    while (index >= grid.blocks_in(frame, *band)) index -= grid.blocks_in(frame, *band++);
    const int64_t line = task / grid.across;
    return {*band, {line / grid.down, index * grid.blocking.columns}, line % grid.down * grid.blocking.rows};
  }

  Lookahead weights_of(const Frame& frame, const Grid& grid, int64_t task) const {
    const Location location = locate(frame, grid, task);
    return location.band[0].first_slab(frame, location.right);
  }

  /// A thread goes on to the next task, or after the last of its own range, to a later step.
  Lookahead weights_after(const Frame& frame, const Grid& grid, int64_t task, int thread) const {
    constexpr int64_t kStepsAhead = 4;
    if (task + 1 < grid.tasks && task + 1 != frame.pool.first_task(thread + 1, grid.tasks)) {
      return grid.across == 1 ? Lookahead() : weights_of(frame, grid, task + 1);
    }
    for (const auto& step : frame.later_steps | std::views::take(kStepsAhead)) {
      if (const Lookahead weights = step->first_weights(frame, thread); weights.length > 0) return weights;
    }
    return {};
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
      blocking.rows = round_up(ceil_quotient(rows, ceil_quotient(rows, blocking.rows)), left_.tile_rows(frame.kernels));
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
