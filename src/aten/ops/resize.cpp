#include <algorithm>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/rounded_size.h"

namespace lowbeam::aten {
namespace {

using Mode = ir::ResizeMode;
using Factors = std::vector<std::optional<double>>;

Array resize(Array image, Mode mode, Shape sizes, Factors factors, bool aligns_corners) {
  const int spatial = image.rank() - 2;
  if (mode >= Mode::kLinear && !is_float(image.dtype())) {
    fail("it interpolates floats only; convert the image first");
  }
  if (spatial < 1 || spatial > 3 || std::ssize(sizes.empty() ? Shape(factors.size()) : sizes) != spatial) {
    fail("it needs a size or a factor for each spatial axis");
  }
  factors.resize(spatial);
  Builder& b = image.builder();
  ir::Resize op{mode, aligns_corners, image.shape()};
  for (int i = 0; i < spatial; ++i) {
    const Array length = Array(b, b.size_value(image.size(2 + i))).cast(DType::kF64);
    op.shape[2 + i] = sizes.empty() ? rounded_size(length * factors[i].value_or(1), UnaryKind::kFloor) : sizes[i];
    op.factors.at(i) = std::max(factors[i].value_or(0), 0.0);
  }
  return {b, b.emit(op, {image})};
}

template <class... Factor>
void define_mode(Operators& ops, std::string_view name, Mode mode) {
  constexpr std::array kScales = {"scales=None", "scales_h=None, scales_w=None",
                                  "scales_d=None, scales_h=None, scales_w=None"};
  const char* scales = kScales[sizeof...(Factor) - 1];
  if (mode < Mode::kLinear) {
    ops.define(
        fmt::format("{}(self, output_size, {})", name, scales),
        [=](Array x, const Shape& sizes, Factor... factors) { return resize(x, mode, sizes, {factors...}, false); });
    ops.define(
        fmt::format("{}.vec(input, output_size, scale_factors)", name),
        [=](Array x, const Shape& sizes, const Factors& factors) { return resize(x, mode, sizes, factors, false); });
    return;
  }
  ops.define(fmt::format("{}(self, output_size, align_corners, {})", name, scales),
             [=](Array x, const Shape& sizes, bool aligns, Factor... factors) {
               return resize(x, mode, sizes, {factors...}, aligns);
             });
  ops.define(fmt::format("{}.vec(input, output_size, align_corners, scale_factors)", name),
             [=](Array x, const Shape& sizes, bool aligns, const Factors& factors) {
               return resize(x, mode, sizes, factors, aligns);
             });
}

}  // namespace

void define_resize(Operators& ops) {
  using F = std::optional<double>;
  for (const Mode mode : {Mode::kNearest, Mode::kNearestExact}) {
    const std::string name = mode == Mode::kNearest ? "upsample_nearest" : "_upsample_nearest_exact";
    define_mode<F>(ops, name + "1d", mode);
    define_mode<F, F>(ops, name + "2d", mode);
    define_mode<F, F, F>(ops, name + "3d", mode);
  }
  define_mode<F>(ops, "upsample_linear1d", Mode::kLinear);
  define_mode<F, F>(ops, "upsample_bilinear2d", Mode::kLinear);
  define_mode<F, F, F>(ops, "upsample_trilinear3d", Mode::kLinear);
  define_mode<F, F>(ops, "upsample_bicubic2d", Mode::kCubic);
  define_mode<F, F>(ops, "_upsample_bilinear2d_aa", Mode::kAntialiasedLinear);
  define_mode<F, F>(ops, "_upsample_bicubic2d_aa", Mode::kAntialiasedCubic);
}

}  // namespace lowbeam::aten
