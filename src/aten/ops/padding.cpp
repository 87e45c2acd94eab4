#include "aten/ops/padding.h"
#include "aten/dims.h"
#include "aten/ops/families.h"
#include "base/text.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// `amounts` has a pair for each of the last axes, last axis first.
Array pad_axes(Array x, const Shape& amounts, const std::string& mode, std::optional<Operand> fill = std::nullopt) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank()) {
    fail("it needs a pair of amounts for each padded axis");
  }
  const Array value = fill ? x.sibling(fill->value).cast(x.dtype()) : ir::Term(0).to_array(x);
  for (size_t i = 0; i < amounts.size(); i += 2) {
    const int axis = -1 - static_cast<int>(i / 2);
    x = mode == "constant" ? pad(x, axis, amounts[i], amounts[i + 1], value)
                           : pad_with_mode(x, axis, amounts[i], amounts[i + 1], mode);
  }
  return x;
}

}  // namespace

Array pad_with_mode(Array x, int axis, Expr before, Expr after, const std::string& mode) {
  if (mode != "reflect" && mode != "replicate" && mode != "circular") fail("the mode {} is unknown", in_quotes(mode));
  if (mode == "circular") {  // only this mode crops before it pads
    x = pad(x, axis, sym::min(before, 0), sym::min(after, 0));
    before = sym::max(before, 0);
    after = sym::max(after, 0);
  }
  const Expr length = x.size(axis);
  const auto border = [&](Expr amount, bool is_front) {
    amount = sym::max(amount, 0);
    if (mode == "circular") return x.slice(axis, is_front ? length - amount : 0, amount);
    if (mode == "reflect") return flip(x.slice(axis, is_front ? 1 : length - 1 - amount, amount), axis);
    return x.slice(axis, is_front ? 0 : length - 1, 1).broadcast(with_size(x.shape(), x.normalize_axis(axis), amount));
  };
  const Array grown = ir::concat({border(before, true), x, border(after, false)}, axis);
  return pad(grown, axis, sym::min(before, 0), sym::min(after, 0));
}

void define_padding(Operators& ops) {
  ops.define("constant_pad_nd(self, pad, value=0)",
             [](Array x, const Shape& amounts, Operand fill) { return pad_axes(x, amounts, "constant", fill); });
  ops.define("pad(self, pad, mode='constant', value=None)",
             [](Array x, const Shape& amounts, const std::string& mode, std::optional<Operand> fill) {
               return pad_axes(x, amounts, mode, fill);
             });
  ops.define("reflection_pad1d | reflection_pad2d | reflection_pad3d (self, padding)",
             [](Array x, const Shape& amounts) { return pad_axes(x, amounts, "reflect"); });
  ops.define("replication_pad1d | replication_pad2d | replication_pad3d (self, padding)",
             [](Array x, const Shape& amounts) { return pad_axes(x, amounts, "replicate"); });
  ops.define("_pad_circular(self, pad)",
             [](Array x, const Shape& amounts) { return pad_axes(x, amounts, "circular"); });
}

}  // namespace lowbeam::aten
