// A fused program on its own: elementwise nodes, norms, softmax, a reduction, or just a copy.
#include <algorithm>

#include "backends/cpu/steps/fused_program.h"

namespace lowbeam::cpu {
namespace {

class MapStep : public Step {
 public:
  MapStep(Lowering& lowering, const plan::Task& task)
      : program_(lowering, task), needs_whole_rows_(task.group.works_on_rows()) {}

  void run(const Frame& frame) const override {
    /// Elements per task: several microseconds of work, against a fraction of a microsecond to schedule it.
    constexpr int64_t kGrain = 1 << 13;
    const int64_t rows = program_.rows(frame);
    const int64_t columns = program_.columns(frame);
    // Rows with no columns still have a sum.
    const int64_t pieces = needs_whole_rows_ ? 1 : ceil_quotient(columns, FusedProgram::kTileSize);
    const int64_t width = needs_whole_rows_ ? columns : std::min(columns, FusedProgram::kTileSize);
    const int64_t row_pieces = rows * pieces;
    const int64_t tasks = ceil_quotient(row_pieces, std::max<int64_t>(kGrain / std::max<int64_t>(width, 1), 1));

    frame.pool.run(tasks, [&](int64_t task, int thread) {
      const int64_t share = ceil_quotient(row_pieces, tasks);
      const int64_t first = task * share;
      const int64_t count = std::min(share, row_pieces - first);
      if (pieces == 1) {
        program_.run(frame, frame.scratch[thread], {first, count, 0, columns});
        return;
      }
      for (int64_t piece = first; piece < first + count; ++piece) {
        const int64_t column = piece % pieces * width;
        program_.run(frame, frame.scratch[thread], {piece / pieces, 1, column, std::min(width, columns - column)});
      }
    });
  }

 private:
  FusedProgram program_;
  bool needs_whole_rows_;
};

}  // namespace

void lower_map(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<MapStep>(lowering, task), task);
}

}  // namespace lowbeam::cpu
