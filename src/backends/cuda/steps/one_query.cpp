// Attention with a block for each query, for when there is one query or at most one key. Each step of decoding has a
// new number of keys, for which cuDNN would recompile.
#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {

void lower_one_query(Lowering& lowering, const plan::Task& task) {
  constexpr int kThreads = 256;
  const ir::Value node = task.headline();
  const ir::Attention& op = *node.as<ir::Attention>();
  std::vector<View> views = {task.result};
  for (const ir::Value input : node.inputs()) views.push_back(task.view_of(input));
  plan::merge_axes(views, 2);
  const ir::Shape rows = ir::leading(views[0].shape, 1);
  const Expr count = node.input(1).size(-2);

  KernelWriter out(lowering, "one_query.cuh");
  const KernelWriter::Indices query = out.each_team(rows, kThreads);
  const KernelWriter::Indices head(query.begin(), query.end() - 1);
  const auto row = [&](const View& view, const std::string& first) {
    return fmt::format("row_at({}, {})", first, out.size(view.strides.back()));
  };
  const auto matrix = [&](const View& view) {
    const std::string first = out.reading(view, head);
    return fmt::format("{{{}, {}, {}}}", first, out.size(view.strides.end()[-2]), out.size(view.strides.back()));
  };
  std::string score = "score";
  if (views.size() > 4) {
    out.line("const auto mask = {};", row(views[4], out.reading(views[4], query)));
    score = views[4].dtype == DType::kBool
                ? "to_compute(mask[key]) ? score : " + literal({DType::kF32, op.hidden_score})
                : "score + static_cast<f32>(to_compute(mask[key]))";
  }
  out.line("const auto masked = [&](i64 key, f32 score) {{ return {}{}; }};",
           op.causal ? "key > " + query.back() + " ? -infinity() : " : "", score);
  const View scores = lowering.temporary({DType::kF32, ir::joined(rows, {count * lowering.condition()})});
  out.line("attend_one_query<{}>({}, {}, {}, {}, {}, {}, {}, masked, {}, {}, {});", kThreads,
           row(views[1], out.reading(views[1], query)), matrix(views[2]), matrix(views[3]), out.size(count),
           out.size(node.input().size(-1)), out.size(node.size(-1)), literal({DType::kF32, op.scale}),
           op.masked_row_gives_zero, out.writing(scores, query), row(views[0], out.writing(views[0], query)));
  const Expr flops = 2 * sym::product(rows) * count * (node.input().size(-1) + node.size(-1));
  add_kernel(lowering, std::move(out), plan::StepInfo::of(task, flops));
}

}  // namespace lowbeam::cuda
