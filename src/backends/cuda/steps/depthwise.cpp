// Depthwise convolutions of channels-last images, for which cuDNN would compile a kernel at each set of sizes.
#include <algorithm>

#include "backends/cuda/codegen/kernel.h"

namespace lowbeam::cuda {

// A thread computes a pack of channels for a few pixels that are adjacent along the last axis, and so share most
// inputs.
void lower_depthwise(Lowering& lowering, const plan::Task& task) {
  constexpr int kPixels = 4;
  const ir::Value node = task.headline();
  const ir::PatchMatMul& op = *node.as<ir::PatchMatMul>();
  const int last = node.rank() - 3;
  const View& image = task.view_of(node.input(0));
  const View filters = task.view_of(node.input(1)).axes(1, 3);
  const std::vector views = {task.result, image, filters};
  const Packing packing = Packing::of(views);
  const int width = packing.condition == 1 && std::ranges::all_of(views, &View::has_dense_rows) ? packing.width : 1;

  KernelWriter out(lowering, "depthwise.cuh");
  ir::Shape shape = node.shape();
  shape[last + 1] = sym::ceil_div(shape[last + 1], kPixels);
  shape.back() = sym::floor_div(shape.back(), width);
  KernelWriter::Indices at = out.each_thread(shape);
  at.back() += fmt::format(" * {}", width);
  at[last + 1] += fmt::format(" * {}", kPixels);
  out.line("f32 sums[{}][{}] = {{}};", kPixels, width);

  KernelWriter::Indices in = at;
  std::string tap = "0";
  for (int axis = 0; axis <= last; ++axis) {
    in[axis + 1] = fmt::format("in{}", axis);
    std::string position = fmt::format("{} * {} - {}", at[axis + 1], op.window.stride[axis], op.window.before[axis]);
    if (axis < last) {
      out.line("#pragma unroll 1");
      out.line("for (int tap{0} = 0; tap{0} < {1}; ++tap{0}) {{", axis, op.size[axis]);
      position += fmt::format(" + tap{} * {}", axis, op.window.dilation[axis]);
    }
    out.line("const i64 in{} = {};", axis, position);
    if (axis < last) out.line("if (in{0} < 0 || in{0} >= {1}) continue;", axis, out.size(image.shape[axis + 1]));
    tap = fmt::format("({} * {}{})", tap, op.size[axis], axis < last ? fmt::format(" + tap{}", axis) : "");
  }
  in[last + 1] = "0";
  const std::string row = out.reading(image, in);
  const std::string taps = out.reading(filters, {tap, at.back()});
  out.line("add_row<{}, {}, {}>(sums, row_at({}, {}), in{}, {}, row_at({}, {}));", op.size[last],
           op.window.stride[last], op.window.dilation[last], row, out.size(image.strides[last + 1]), last,
           out.size(image.shape[last + 1]), taps, out.size(filters.strides[0]));
  for (int axis = 0; axis < last; ++axis) out.line("}}");
  const std::string to = out.writing(task.result, at);
  out.line("store_pixels(sums, row_at({}, {}), {} - {});", to, out.size(task.result.strides[last + 1]),
           out.size(node.size(last + 1)), at[last + 1]);
  add_kernel(lowering, std::move(out), task, "depthwise", 2 * sym::product(node.shape()) * filters.shape[0]);
}

}  // namespace lowbeam::cuda
