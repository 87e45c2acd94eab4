#include "ir/vision.h"

#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::ir {
namespace {

enum Side : uint8_t { kLeft, kTop, kRight, kBottom };

/// One side of each box, as [K, 1, 1].
Array side_of(Array boxes, Side side) { return boxes.at(1, side).with_trailing_axes(2); }

/// The numbers of the bins along an axis of [K, rows, columns].
Array bin_numbers(Array like, int axis, int count) {
  return arange(like.builder(), count).cast(like.dtype()).reshape(with_size({1, 1, 1}, axis, count));
}

/// The greatest of some counts, as an int64 of rank 0. NaN counts as 0.
Array greatest_count(Array counts) {
  return maximum(where(counts > 0, counts, 0).cast(DType::kI64).flatten().max({0}), 0).reshape({});
}

Array round_half_away(Array x) { return trunc(x) + trunc(2 * (x - trunc(x))); }

}  // namespace

Array bilinear(Array x, Array images, Array rows, Array columns) {
  Arrays operands = broadcast_together({images, rows, columns});
  operands.insert(operands.begin(), x);
  return x.sibling(x.builder().emit(Bilinear{}, values_of(operands)));
}

Array define(const Bilinear& /*op*/, const Arrays& in) {
  const Array x = in[0];
  const Array rows = clamp(in[2], -1, x.size(1));
  const Array columns = clamp(in[3], -1, x.size(2));
  const auto tap = [&](int down, int right) {
    const Array row = floor(rows) + down;
    const Array column = floor(columns) + right;
    const Array is_inside = (row >= 0) & (row < x.size(1)) & (column >= 0) & (column < x.size(2));
    const auto index = [&](Array position) { return where(is_inside, position, 0).cast(DType::kI64); };
    const Array weight = (1 - abs(rows - row)) * (1 - abs(columns - column));
    return where(is_inside.unsqueeze(-1), gather(x, {in[1], index(row), index(column)}), 0) * weight.unsqueeze(-1);
  };
  return tap(0, 0) + tap(0, 1) + tap(1, 0) + tap(1, 1);
}

// Each pass decides every box from the last pass's decisions. It settles one more link of each chain of overlaps.
Array define(const Nms& op, const Arrays& in) {
  const auto side = [&](Side which) { return in[0].at(1, which); };
  const auto overlap = [&](Side low, Side high) {
    return maximum(minimum(side(high).unsqueeze(1), side(high)) - maximum(side(low).unsqueeze(1), side(low)), 0);
  };
  const Array area = (side(kRight) - side(kLeft)) * (side(kBottom) - side(kTop));
  const Array shared = overlap(kLeft, kRight) * overlap(kTop, kBottom);
  Array yields =
      (shared / (area.unsqueeze(1) + area - shared) > op.threshold) & (shared.positions(1) < shared.positions(0));
  if (in.size() > 1) yields = yields & (in[1].unsqueeze(1) == in[1]);
  const Array all = area.cast(DType::kBool).filled(1);
  return iterate_while({any(all), all}, [&](const Arrays& state) {
    const Array kept = ~(yields & state[1]).max({1}).squeeze({1});
    return Arrays{any(kept != state[1]), kept};
  })[1];
}

Array define(const RoiAlign& op, const Arrays& in) {
  const Array x = in[0].move_axis(1, -1);
  struct Axis {
    Array starts;
    Array bin;
    Array samples;
    Expr length;

    Array position(Array sample) const { return starts + (sample + 0.5) * bin / samples; }
    Array counts(Array sample) const {
      return (sample < samples) & (position(sample) >= -1) & (position(sample) <= length);
    }
    Array clamped(Array sample) const { return clamp(position(sample), 0, length - 1); }
  };
  const auto axis_of = [&](int axis, Side low, Side high, int bins) {
    const auto scaled = [&](Side side) { return side_of(in[2], side) * op.bins.scale - (op.aligned ? 0.5 : 0.0); };
    const Array extent = scaled(high) - scaled(low);
    const Array bin = (op.aligned ? extent : maximum(extent, 1)) / bins;
    return Axis{scaled(low) + bin_numbers(x, axis, bins) * bin, bin,
                op.samples > 0 ? bin.filled(op.samples) : ceil(bin), x.size(axis)};
  };
  const Axis down = axis_of(1, kTop, kBottom, op.bins.rows);
  const Axis across = axis_of(2, kLeft, kRight, op.bins.columns);
  const Array width = greatest_count(across.samples);
  const Array zeros = Term(0).to_array(x).broadcast({in[1].size(0), op.bins.rows, op.bins.columns, x.size(3)});
  const Array sums = iterate(greatest_count(down.samples) * width, {zeros}, [&](const Arrays& state, Array step) {
    const Array row = (step / width).cast(x.dtype());
    const Array column = (step % width).cast(x.dtype());
    const Array samples = bilinear(x, in[1].with_trailing_axes(2), down.clamped(row), across.clamped(column));
    return Arrays{state[0] + where((down.counts(row) & across.counts(column)).unsqueeze(-1), samples, 0)};
  })[0];
  return (sums / maximum(down.samples * across.samples, 1).unsqueeze(-1)).move_axis(-1, 1);
}

Array define(const RoiPool& op, const Arrays& in) {
  const Array x = in[0].move_axis(1, -1);
  /// The first pixel of each bin, and the number of its pixels.
  const auto bins_along = [&](int axis, Side low, Side high, int bins) {
    const auto rounded = [&](Side side) { return round_half_away(side_of(in[2], side) * op.bins.scale); };
    const Array bin = maximum(rounded(high) - rounded(low) + 1, 1) / bins;
    const Array number = bin_numbers(x, axis, bins);
    const Array first = clamp(floor(number * bin) + rounded(low), 0, x.size(axis));
    return Arrays{first, clamp(ceil((number + 1) * bin) + rounded(low), 0, x.size(axis)) - first};
  };
  const Arrays down = bins_along(1, kTop, kBottom, op.bins.rows);
  const Arrays across = bins_along(2, kLeft, kRight, op.bins.columns);
  const Array width = greatest_count(across[1]);
  const Array lowest = Term(Scalar::lowest(DType::kF32).to_double()).to_array(x);
  const Array start = where(((down[1] > 0) & (across[1] > 0)).unsqueeze(-1), lowest, 0)
                          .broadcast({in[1].size(0), op.bins.rows, op.bins.columns, x.size(3)});
  const auto take_greater = [&](const Arrays& state, Array step) {
    const Array row = (step / width).cast(x.dtype());
    const Array column = (step % width).cast(x.dtype());
    const Array is_inside = (row < down[1]) & (column < across[1]);
    const auto index = [&](Array position) { return where(is_inside, position, 0).cast(DType::kI64); };
    const Array pixels = gather(x, {in[1].with_trailing_axes(2), index(down[0] + row), index(across[0] + column)});
    return Arrays{where(is_inside.unsqueeze(-1) & (pixels > state[0]), pixels, state[0])};
  };
  return iterate(greatest_count(down[1]) * width, {start}, take_greater)[0].move_axis(-1, 1);
}

// The samples are laid out as [N, rows, columns, window rows, window columns, offset groups, channels].
Array define(const DeformConv& op, const Arrays& in) {
  const auto& [window, groups] = op.convolution;
  const Array weight = in[1];
  Builder& b = weight.builder();
  const auto by_tap = [&](Array given, Expr parts) {
    return given.regroup(1, 1, {op.offset_groups, weight.size(2), weight.size(3), parts})
        .permute({0, 5, 6, 2, 3, 1, 4});
  };
  const Array offsets = by_tap(in[3], 2);
  const auto coordinates = [&](int axis) {
    const Array moves = offsets.at(-1, axis);
    const Array plain = moves.positions(1 + axis) * window.stride[axis] - window.before[axis] +
                        moves.positions(3 + axis) * window.dilation[axis];
    return plain.cast(moves.dtype()) + moves;
  };
  const Expr channels = in[0].size(1);
  const Array images =
      in[0].regroup(1, 1, {op.offset_groups, sym::floor_div(channels, op.offset_groups)}).move_axis(2, -1);
  const Array numbers =
      arange(b, images.size(0) * op.offset_groups).reshape({images.size(0), 1, 1, 1, 1, op.offset_groups});
  Array samples = bilinear(images.merge(0, 2), numbers, coordinates(0), coordinates(1));
  if (in.size() > 4) samples = samples * by_tap(in[4], 1);

  const Array patches = samples.regroup(5, 2, {groups, weight.size(1)}).move_axis(5, 0).merge(4, 3).merge(1, 3);
  const Array filters =
      weight.permute({2, 3, 1, 0}).merge(0, 3).regroup(1, 1, {groups, sym::floor_div(weight.size(0), groups)});
  const Array sums = matmul(patches, filters.move_axis(1, 0)).move_axis(0, 1);
  return (sums.reshape(joined(leading(samples.shape(), 4), {weight.size(0)})) + in[2]).move_axis(-1, 1);
}

}  // namespace lowbeam::ir
