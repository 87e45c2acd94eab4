#include <algorithm>

#include "backends/cuda/steps/attention.h"

namespace lowbeam::cuda {

std::vector<View> attention_views(const plan::Task& task) {
  std::vector<View> views = {task.result};
  for (const ir::Value input : task.headline().inputs()) views.push_back(task.view_of(input));
  plan::merge_axes(views, 2);
  return views;
}

void declare_mask(KernelWriter& out, const ir::Attention& op, std::span<const View> views,
                  const KernelWriter::Indices& head) {
  std::string score = "score";
  if (views.size() > 4) {
    out.line("const auto mask = {};", out.matrix(views[4], out.reading(views[4], head)));
    score = views[4].dtype == DType::kBool
                ? "to_compute(mask(query, key)) ? score : " + literal({DType::kF32, op.hidden_score})
                : "score + static_cast<f32>(to_compute(mask(query, key)))";
  }
  out.line("const auto masked = [&](i64 query, i64 key, f32 score) {{ return {}; }};", score);
}

Expr attention_flops(ir::Value node) {
  return 2 * sym::product(ir::leading(node.shape(), 1)) * node.input(1).size(-2) *
         (node.input().size(-1) + node.size(-1));
}

void lower_flash_attention(Lowering& lowering, const plan::Task& task) {
  constexpr int kThreads = 128;
  constexpr int kQueries = 64;
  const ir::Value node = task.headline();
  const ir::Attention& op = *node.as<ir::Attention>();
  const std::vector<View> views = attention_views(task);

  KernelWriter out(lowering, "flash_attention.cuh");
  KernelWriter::Indices head =
      out.each_team(ir::joined(ir::leading(views[0].shape, 2), {sym::ceil_div(node.size(-2), kQueries)}), kThreads);
  const std::string tile = head.back();
  head.pop_back();
  declare_mask(out, op, views, head);
  std::string matrices;
  for (const View& view : std::span(views).subspan(1, 3)) matrices += out.matrix(view, out.reading(view, head)) + ", ";
  matrices += out.matrix(views[0], out.writing(views[0], head));
  out.line("flash_attention<{}, {}, {}, {}, {}>({}, {} * {}, {}, {}, {}, masked, {});", node.input().size(-1).str(),
           node.size(-1).str(), std::ranges::all_of(std::span(views).first(4), has_aligned_rows), op.causal,
           views.size() > 4, matrices, tile, kQueries, out.size(node.size(-2)), out.size(node.input(1).size(-2)),
           literal({DType::kF32, op.scale}), op.masked_row_gives_zero);
  add_kernel(lowering, std::move(out), task, "flash_attention", attention_flops(node));
}

}  // namespace lowbeam::cuda
