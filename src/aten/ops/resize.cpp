// `interpolate`, one axis after another, with positions worked out in the precision that PyTorch uses.
#include "aten/dims.h"
#include "aten/ops/cubic.h"
#include "aten/ops/families.h"
#include "aten/ops/rounded_size.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic, kAntialiasedLinear, kAntialiasedCubic };

using Factors = std::vector<std::optional<double>>;

class AxisResizer {
 public:
  AxisResizer(Array x, int axis, Expr count, std::optional<double> factor, bool aligns_corners)
      : x_(x),
        axis_(axis),
        length_(x.size(axis)),
        count_(count),
        factor_(factor),
        aligns_corners_(aligns_corners),
        targets_(arange(x.builder(), count).cast(x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32)) {}

  Array resize(Mode mode) const {
    switch (mode) {
      case Mode::kNearest: return nearest(0);
      case Mode::kNearestExact: return nearest(0.5);
      case Mode::kLinear: return linear();
      case Mode::kCubic: return cubic();
      default: return antialiased(mode == Mode::kAntialiasedCubic);
    }
  }

 private:
  /// Input elements for each element of the result.
  Array scale() const {
    const auto number = [this](const ir::Term& term) { return term.to_array(targets_); };
    if (aligns_corners_) return number((length_ - 1) * sym::less(1, count_)) / sym::max(count_ - 1, 1);
    return factor_ > 0 ? number(1 / factor_.value_or(1)) : number(length_) / count_;
  }

  Array sources() const { return aligns_corners_ ? scale() * targets_ : scale() * (targets_ + 0.5) - 0.5; }
  Array at(Array position) const { return take(x_, axis_, clamp(position.cast(DType::kI64), 0, length_ - 1)); }
  Array along_axis(Array weights) const { return weights.with_trailing_axes(x_.rank() - 1 - axis_); }

  Array nearest(double offset) const {
    const Expr times = sym::exact_quotient(count_, length_).value_or(0);
    const int64_t whole = times.constant_term();
    const bool repeats = times.is_constant() && whole > 0 && (whole & (whole - 1)) == 0 &&
                         factor_.value_or(static_cast<double>(whole)) == static_cast<double>(whole);
    if (!repeats) return at(floor((targets_ + offset) * scale()));
    return x_.unsqueeze(axis_ + 1).broadcast(with_new_axis(x_.shape(), axis_ + 1, times)).merge(axis_, 2);
  }

  Array linear() const {
    if (count_ == length_) return x_;
    Array source = maximum(sources(), 0);
    if (const Expr is_same = sym::equal(count_, length_); is_same != 0) {
      source = where(targets_.filled(is_same) == 1, targets_, source);
    }
    const Array first = minimum(floor(source), length_ - 1);
    const Array weight = along_axis(minimum(source - first, 1));
    return at(first) * (1 - weight) + at(first + 1) * weight;
  }

  Array cubic() const {
    const Array source = sources();
    const auto term = [&](int tap) {
      return at(floor(source) + tap) * along_axis(cubic_weight(source - floor(source) - tap, kCubicSlope));
    };
    return term(-1) + term(0) + term(1) + term(2);
  }

  /// Antialiased resizing. When downsampling, the filter widens to cover every input element. Each result reads only
  /// the elements under its filter, so a NaN spreads no further.
  Array antialiased(bool is_cubic) const {
    if (count_ == length_) return x_;
    const int radius = is_cubic ? 2 : 1;
    const Expr widest = sym::ceil_div(2 * radius * length_, sym::max(count_ - (aligns_corners_ ? 1 : 0), 1));
    const Expr taps = sym::min(sym::max(widest, 2 * radius) + 1, length_);
    const Array stretch = maximum(scale(), 1);
    const Array centres = (scale() * (targets_ + 0.5)).unsqueeze(1);
    Array first = maximum(trunc(centres - radius * stretch + 0.5), 0);
    Array end = minimum(trunc(centres + radius * stretch + 0.5), length_);
    if (const Expr is_same = sym::equal(count_, length_); is_same != 0) {
      first = where(first.filled(is_same) == 1, targets_.unsqueeze(1), first);
      end = where(end.filled(is_same) == 1, first + 1, end);
    }
    const Array positions = first + arange(x_.builder(), taps).cast(targets_.dtype());
    const Array distance = (positions + 0.5 - centres) / stretch;
    const Array weights =
        where(positions < end, is_cubic ? cubic_weight(distance, -0.5) : maximum(1 - abs(distance), 0), 0);
    const Array total = weights.sum({1});

    // The taps beyond a filter's end read a line of zeros.
    const Array lines = x_.move_axis(axis_, 0);
    const Array picks = where(positions < end, positions, length_).cast(DType::kI64);
    const Array elements = take(pad(lines, 0, 0, 1).merge(1, lines.rank() - 1), 0, picks);
    const Array sums = matmul((weights / where(total == 0, 1, total)).unsqueeze(1), elements);
    return sums.reshape(with_size(lines.shape(), 0, count_)).move_axis(0, axis_);
  }

  Array x_;
  int axis_;
  Expr length_;
  Expr count_;
  std::optional<double> factor_;
  bool aligns_corners_;
  Array targets_;
};

Array resize(Array image, Mode mode, Shape sizes, Factors factors, bool aligns_corners) {
  const int spatial = image.rank() - 2;
  if (mode >= Mode::kLinear && !is_float(image.dtype())) {
    fail("it interpolates floats only; convert the image first");
  }
  if (spatial < 1 || std::ssize(sizes.empty() ? Shape(factors.size()) : sizes) != spatial) {
    fail("it needs a size or a factor for each spatial axis");
  }
  factors.resize(spatial);
  // With the channels last, each gather copies whole pixels.
  Array x = (mode >= Mode::kLinear ? image.widened() : image).move_axis(1, -1);
  for (int axis = spatial; axis >= 1; --axis) {
    const std::optional<double> factor = factors[axis - 1];
    const Array length = Array(x.builder(), x.builder().size_value(x.size(axis))).cast(DType::kF64);
    const Expr count = sizes.empty() ? rounded_size(length * factor.value_or(1), UnaryKind::kFloor) : sizes[axis - 1];
    x = AxisResizer(x, axis, count, factor, aligns_corners).resize(mode);
  }
  return x.cast(image.dtype()).move_axis(-1, 1);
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
