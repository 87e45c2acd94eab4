// `interpolate`, one axis after another, with positions worked out in the precision that PyTorch uses.
#include "ir/cubic.h"
#include "ir/high_level.h"
#include "ir/indexing.h"

namespace lowbeam::ir {
namespace {

class AxisResizer {
 public:
  AxisResizer(Array x, int axis, Expr count, double factor, bool aligns_corners)
      : x_(x),
        axis_(axis),
        length_(x.size(axis)),
        count_(count),
        factor_(factor),
        aligns_corners_(aligns_corners),
        targets_(arange(x.builder(), count).cast(x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32)) {}

  Array resize(ResizeMode mode) const {
    switch (mode) {
      case ResizeMode::kNearest: return nearest(0);
      case ResizeMode::kNearestExact: return nearest(0.5);
      case ResizeMode::kLinear: return linear();
      case ResizeMode::kCubic: return cubic();
      default: return antialiased(mode == ResizeMode::kAntialiasedCubic);
    }
  }

 private:
  /// Input elements for each element of the result.
  Array scale() const {
    const auto number = [this](const Term& term) { return term.to_array(targets_); };
    if (aligns_corners_) return number((length_ - 1) * sym::less(1, count_)) / sym::max(count_ - 1, 1);
    return factor_ > 0 ? number(1 / factor_) : number(length_) / count_;
  }

  Array sources() const { return aligns_corners_ ? scale() * targets_ : scale() * (targets_ + 0.5) - 0.5; }
  Array at(Array position) const { return take(x_, axis_, clamp(position.cast(DType::kI64), 0, length_ - 1)); }
  Array along_axis(Array weights) const { return weights.with_trailing_axes(x_.rank() - 1 - axis_); }

  Array nearest(double offset) const {
    const Expr times = sym::exact_quotient(count_, length_).value_or(0);
    const int64_t whole = times.constant_term();
    const bool repeats = times.is_constant() && whole > 0 && (whole & (whole - 1)) == 0 &&
                         (factor_ == 0 || factor_ == static_cast<double>(whole));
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
  double factor_;
  bool aligns_corners_;
  Array targets_;
};

}  // namespace

Array define(const Resize& op, const Arrays& in) {
  // With the channels last, each gather copies whole pixels.
  Array x = (op.mode >= ResizeMode::kLinear ? in[0].widened() : in[0]).move_axis(1, -1);
  for (int axis = x.rank() - 2; axis >= 1; --axis) {
    x = AxisResizer(x, axis, op.shape[axis + 1], op.factors.at(axis - 1), op.aligns_corners).resize(op.mode);
  }
  return x.cast(in[0].dtype()).move_axis(-1, 1);
}

}  // namespace lowbeam::ir
