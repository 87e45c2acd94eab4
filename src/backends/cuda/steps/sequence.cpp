// Scans and sorts, with a block for each row.
#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {
namespace {

/// Emits the start of a scan or sort kernel, which locates the block's row.
struct Rows {
  Rows(Lowering& lowering, const plan::Task& task, int longest_team) : out(lowering, "sequences.cuh") {
    constexpr int64_t kShort = 256;
    std::vector<View> views = {task.result, task.view_of(task.headline().input())};
    plan::merge_axes(views, 1);
    shape = views[1].shape;
    team = shape.back().range().max <= kShort ? 32 : longest_team;
    row = out.each_team(ir::leading(shape, 1), team, /*is_whole_block=*/true);
    const std::string to = out.writing(views[0], row);
    result = fmt::format("row_at({}, {})", to, out.size(views[0].strides.back()));
    const std::string from = out.reading(views[1], row);
    operand = fmt::format("row_at({}, {})", from, out.size(views[1].strides.back()));
    length = out.size(shape.back());
  }

  KernelWriter out;
  ir::Shape shape;
  int team;
  KernelWriter::Indices row;
  std::string result;
  std::string operand;
  std::string length;
};

}  // namespace

void lower_scan(Lowering& lowering, const plan::Task& task) {
  const ReduceKind kind = task.headline().as<ir::Scan>()->kind;
  const DType total = is_float(task.result.dtype) ? DType::kF64 : task.result.dtype;  // as PyTorch does on the CPU
  Rows rows(lowering, task, kBlock);
  rows.out.line("scan_row<{}>({}, {}, {}, to_compute({}), by_{}());", rows.team, rows.operand, rows.result, rows.length,
                literal(identity_element(kind, total)), name_of(kind));
  add_kernel(lowering, std::move(rows.out), plan::StepInfo::of(task));
}

void lower_sort(Lowering& lowering, const plan::Task& task) {
  constexpr int64_t kMaxSelected = 64;
  const ir::ArgSort& sort = *task.headline().as<ir::ArgSort>();
  Rows rows(lowering, task, 4 * kBlock);
  const std::string call = fmt::format("<{}, {}>({}, {}, {}, {}", rows.team, sort.descending, rows.operand, rows.length,
                                       rows.result, rows.out.size(sort.count));
  if (sort.count.range().max <= kMaxSelected && sort.count != rows.shape.back()) {
    rows.out.line("select_from_row{});", call);
  } else {
    rows.out.line("sort_row{}, {});", call, rows.out.writing(lowering.temporary({DType::kI64, rows.shape}), rows.row));
  }
  add_kernel(lowering, std::move(rows.out), plan::StepInfo::of(task));
}

}  // namespace lowbeam::cuda
