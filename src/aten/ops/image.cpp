// What vision transformers do to a picture before and after their blocks: cut it into patches, and average it.
#include <algorithm>

#include "aten/ops/families.h"
#include "aten/shapes.h"

namespace lowbeam::aten {
namespace {

using Integers = std::vector<int64_t>;

bool all_are(const Integers& integers, int64_t value) {
  return std::ranges::count(integers, value) == std::ssize(integers);
}

/// A convolution whose windows tile the picture is a linear layer on each patch.
Value embed_patches(Builder& b, Value x, Value weight, std::optional<Value> bias, const Integers& stride,
                    bool is_plain) {
  if (!is_plain || x.rank() != 4 || weight.rank() != 4 || stride.empty() || weight.size(2) != stride.front() ||
      weight.size(3) != stride.back()) {
    fail(
        "only convolutions that cut a batch of pictures into patches are supported: the stride must equal the kernel "
        "size, with no padding, dilation or groups");
  }
  const Expr rows = sym::floor_div(x.size(2), stride.front());
  const Expr columns = sym::floor_div(x.size(3), stride.back());
  x = b.slice(b.slice(x, 2, 0, rows * stride.front()), 3, 0, columns * stride.back());
  x = b.reshape(x, {x.size(0), x.size(1), rows, stride.front(), columns, stride.back()});
  const Expr depth = sym::product(ir::trailing(weight.shape(), 3));
  const Value patches = b.reshape(b.permute(x, {0, 2, 4, 1, 3, 5}), {x.size(0), rows, columns, depth});
  const Value matrix = b.transpose(b.reshape(weight, {weight.size(0), depth}));
  return b.permute(bias ? b.emit(ir::Linear{}, {patches, matrix, *bias}) : b.matmul(patches, matrix), {0, 3, 1, 2});
}

}  // namespace

void define_image(Operators& ops) {
  ops.define("conv2d(input, weight, bias=None, stride=[1, 1], padding=[0, 0], dilation=[1, 1], groups=1)",
             [](Builder& b, Value x, Value weight, std::optional<Value> bias, const Integers& stride,
                const Integers& padding, const Integers& dilation, int64_t groups) {
               return embed_patches(b, x, weight, bias, stride,
                                    all_are(padding, 0) && all_are(dilation, 1) && groups == 1);
             });
  ops.define("convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)",
             [](Builder& b, Value x, Value weight, std::optional<Value> bias, const Integers& stride,
                const Integers& padding, const Integers& dilation, bool transposed, Ignored, int64_t groups) {
               const bool is_plain = all_are(padding, 0) && all_are(dilation, 1) && groups == 1 && !transposed;
               return embed_patches(b, x, weight, bias, stride, is_plain);
             });

  ops.define("adaptive_avg_pool1d | adaptive_avg_pool2d (self, output_size)",
             [](Builder& b, Value x, const Integers& size) {
               if (!all_are(size, 1) || x.rank() < std::ssize(size)) fail("only pooling to a size of 1 is supported");
               const Axes all = ir::all_axes(x.rank());
               return b.cast(b.mean(b.widen(x), Axes(all.end() - std::ssize(size), all.end())), x.dtype());
             });
}

}  // namespace lowbeam::aten
