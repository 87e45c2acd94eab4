// PT2E's `quantized_decomposed` operators, torchao's affine ones, and ATen's own fake quantization.
#include <limits>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

using Limit = std::optional<int64_t>;

struct QuantRange {
  int min;
  int max;

  /// A missing limit defaults to that of the dtype.
  static QuantRange of(DType dtype, Limit min, Limit max) {
    if (!is_integer(dtype) || size_of(dtype) == 8 || dtype == DType::kU32)
      fail("quantizing to {} is not supported", name_of(dtype));
    const int64_t count = int64_t{1} << (8 * size_of(dtype));
    const int64_t lowest = is_unsigned(dtype) ? 0 : -count / 2;
    if (min.value_or(lowest) < lowest || max.value_or(lowest) >= lowest + count) {
      fail("its limits lie outside those of {}", name_of(dtype));
    }
    return {static_cast<int>(min.value_or(lowest)), static_cast<int>(max.value_or(lowest + count - 1))};
  }
};

/// A scale and a zero point with one element for each block, in any shape.
struct QuantParams {
  Array scale;
  MaybeArray zero;
  Shape blocks;

  std::vector<Value> operands(Array x, DType integers) const {
    Builder& b = x.builder();
    const auto shaped = [&](Array parameter) {
      return parameter.reshape(parameter.count() == 1 ? Shape(x.rank(), 1) : blocks);
    };
    return {x, shaped(scale), zero ? shaped(*zero).value() : b.constant({integers, 0}, Shape(x.rank(), 1))};
  }
};

/// PyTorch takes these as Python numbers, so the scale is a float64.
QuantParams per_tensor(Array x, const Operand& scale, const Operand& zero) {
  return {x.sibling(scale.value).cast(DType::kF64), x.sibling(zero.value), Shape(x.rank(), 1)};
}

QuantParams per_channel_params(Array x, Array scale, const MaybeArray& zero, int64_t axis) {
  const int position = x.normalize_axis(static_cast<int>(axis));
  return {scale, zero, ir::with_size(Shape(x.rank(), 1), position, x.size(position))};
}

QuantParams per_token(Array x, Array scale, Array zero) {
  return {scale, zero, ir::with_size(x.shape(), x.normalize_axis(-1), 1)};
}

Shape block_counts(Array x, const Shape& block) {
  if (std::ssize(block) != x.rank()) fail("its block has {} axes, and the tensor {}", block.size(), x.rank());
  Shape counts;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (block[axis] == 0) fail("its block is empty");
    counts.push_back(block[axis] == x.size(axis) ? 1 : sym::floor_div(x.size(axis), block[axis]));
  }
  return counts;
}

QuantParams per_group(Array x, Array scale, const MaybeArray& zero, Expr group_size) {
  const Shape block = ir::with_size(Shape(x.rank(), 1), x.normalize_axis(-1), sym::min(group_size, x.size(-1)));
  return {scale, zero, block_counts(x, block)};
}

/// These operators all multiply by the scale's reciprocal, in the dtype that the tensor and its scale promote to.
Array quantize(Array x, const QuantParams& params, QuantRange range, DType dtype, bool adds_zero_first = false) {
  x = x.cast(result_type({x, params.scale}));
  const ir::Quantize op{range.min, range.max, dtype, /*by_reciprocal=*/true, adds_zero_first};
  return x.sibling(x.builder().emit(op, params.operands(x, dtype)));
}

Array dequantize(Array integers, const QuantParams& params, QuantRange range, MaybeDType dtype) {
  const ir::Dequantize op{range.min, range.max, dtype.value_or(DType::kF32)};
  return integers.sibling(integers.builder().emit(op, params.operands(integers, integers.dtype())));
}

Array fake_quantize(Array x, const QuantParams& params, int64_t min, int64_t max) {
  const DType dtype = min >= 0 && max <= 255 ? DType::kU8 : min >= -128 && max <= 127 ? DType::kI8 : DType::kI32;
  const QuantRange range = QuantRange::of(dtype, min, max);
  const QuantParams single{params.scale.cast(DType::kF32), params.zero, params.blocks};
  const bool has_float_zero = params.zero && is_float(params.zero->dtype());
  // PyTorch quantizes a NaN to `min`, whereas a cast would give 0.
  const Array numbers = min == 0 ? x.widened() : where(is_nan(x.widened()), -kInfinity, x.widened());
  return dequantize(quantize(numbers, single, range, dtype, has_float_zero), single, range, x.dtype());
}

/// The minimum and maximum along some axes, extended to include 0.
struct MinMax {
  Array low;
  Array high;

  static MinMax of(Array x, const Axes& axes) { return {minimum(x.min(axes), 0), maximum(x.max(axes), 0)}; }

  Arrays symmetric(QuantRange range, double epsilon, int zero) const {
    const Array scale = maximum(maximum(-low, high) / ((double{1} * range.max - range.min) / 2), epsilon);
    return {scale, scale.filled(zero)};
  }

  Arrays asymmetric(QuantRange range, double epsilon) const {
    const Array scale = maximum((high - low) / (double{1} * range.max - range.min), epsilon);
    return {scale, clamp(range.min - round(low / scale), range.min, range.max)};
  }
};

/// Casts and reshapes a scale and a zero point to the types that the program records.
Arrays as_recorded(Site& site, Arrays results) {
  const std::vector<ir::Type> types = site.result_types();
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = results[i].cast(types.at(i).dtype).reshape(types.at(i).shape);
  return results;
}

Arrays choose_affine(Array x, const std::string& mapping, const Shape& block, QuantRange range, double epsilon) {
  const Shape counts = block_counts(x, block);
  Axes within;
  for (int axis = 0, split_axis = 0; axis < std::ssize(block); ++axis, ++split_axis) {
    if (block[axis] == 1) continue;
    if (counts[axis] != 1) x = x.regroup(split_axis++, 1, {counts[axis], block[axis]});
    within.push_back(split_axis);
  }
  const MinMax min_max = MinMax::of(x, within);
  const int middle = static_cast<int>((int64_t{range.max} + range.min + 1) / 2);
  if (mapping == "ASYMMETRIC") return min_max.asymmetric(range, epsilon);
  if (mapping == "SYMMETRIC") return min_max.symmetric(range, epsilon, middle);
  if (mapping != "SYMMETRIC_NO_CLIPPING_ERR") fail("the mapping {} is not supported", in_quotes(mapping));
  const Array below = min_max.low / range.min;
  const Array above = min_max.high / range.max;
  return {maximum(where(below > above, below, above), epsilon), below.filled(middle)};
}

void define_decomposed(Operators& ops) {
  ops.define(
      "quantized_decomposed.quantize_per_tensor.default | quantized_decomposed.quantize_per_tensor.tensor "
      "(input, scale, zero_point, quant_min, quant_max, dtype)",
      [](Array x, Operand scale, Operand zero, int64_t min, int64_t max, DType dtype) {
        QuantParams params = per_tensor(x, scale, zero);
        params.scale = params.scale.reshape({});  // a scale of rank 0 does not promote the tensor
        return quantize(x.widened(), params, QuantRange::of(dtype, min, max), dtype);
      });
  ops.define(
      "quantized_decomposed.dequantize_per_tensor.default | quantized_decomposed.dequantize_per_tensor.tensor "
      "(input, scale, zero_point, quant_min, quant_max, dtype, out_dtype=None)",
      [](Array x, Operand scale, Operand zero, int64_t min, int64_t max, DType dtype, MaybeDType result) {
        return dequantize(x, per_tensor(x, scale, zero), QuantRange::of(dtype, min, max), result);
      });
  ops.define(
      "quantized_decomposed.quantize_per_channel.default(input, scales, zero_points, axis, quant_min, quant_max, "
      "dtype)",
      [](Array x, Array scale, Array zero, int64_t axis, int64_t min, int64_t max, DType dtype) {
        return quantize(x.widened(), per_channel_params(x, scale, zero, axis), QuantRange::of(dtype, min, max), dtype);
      });
  ops.define(
      "quantized_decomposed.dequantize_per_channel.default(input, scales, zero_points, axis, quant_min, quant_max, "
      "dtype, out_dtype=None)",
      [](Array x, Array scale, MaybeArray zero, int64_t axis, int64_t min, int64_t max, DType dtype,
         MaybeDType result) {
        return dequantize(x, per_channel_params(x, scale, zero, axis), QuantRange::of(dtype, min, max), result);
      });
  ops.define("quantized_decomposed.quantize_per_token.default(input, scales, zero_points, quant_min, quant_max, dtype)",
             [](Array x, Array scale, Array zero, int64_t min, int64_t max, DType dtype) {
               return quantize(x, per_token(x, scale, zero), QuantRange::of(dtype, min, max), dtype, true);
             });
  ops.define(
      "quantized_decomposed.dequantize_per_token.default(input, scales, zero_points, quant_min, quant_max, dtype, "
      "output_dtype=None)",
      [](Array x, Array scale, Array zero, int64_t min, int64_t max, DType dtype, MaybeDType result) {
        return dequantize(x, per_token(x, scale, zero), QuantRange::of(dtype, min, max), result);
      });
  ops.define(
      "quantized_decomposed.quantize_per_channel_group.default(input, scales, zero_points, quant_min, quant_max, "
      "dtype, group_size=128)",
      [](Array x, Array scale, Array zero, int64_t min, int64_t max, DType dtype, Expr group_size) {
        return quantize(x, per_group(x, scale, zero, group_size), QuantRange::of(dtype, min, max), dtype, true);
      });
  ops.define(
      "quantized_decomposed.dequantize_per_channel_group.default(input, scales, zero_points, quant_min, quant_max, "
      "dtype, group_size=128, output_dtype=None)",
      [](Array x, Array scale, MaybeArray zero, int64_t min, int64_t max, DType dtype, Expr group_size,
         MaybeDType result) {
        return dequantize(x, per_group(x, scale, zero, group_size), QuantRange::of(dtype, min, max), result);
      });
  ops.define("quantized_decomposed.convert_element_type.no_fuse(input, dtype)",
             [](Array x, DType dtype) { return x.cast(dtype); });
}

void define_choose_qparams(Operators& ops) {
  ops.define("quantized_decomposed.choose_qparams.tensor(input, quant_min, quant_max, eps, dtype)",
             [](Site& site, Array x, int64_t min, int64_t max, double epsilon, DType dtype) {
               const MinMax min_max = MinMax::of(x.widened().flatten(), {0});
               return as_recorded(site, min_max.asymmetric(QuantRange::of(dtype, min, max), epsilon));
             });
  ops.define("quantized_decomposed.choose_qparams_symmetric.tensor(input, quant_min, quant_max, eps, dtype)",
             [](Site& site, Array x, int64_t min, int64_t max, double epsilon, DType dtype) {
               const MinMax min_max = MinMax::of(x.widened().flatten(), {0});
               return as_recorded(
                   site, min_max.symmetric(QuantRange::of(dtype, min, max), epsilon, dtype == DType::kU8 ? 128 : 0));
             });
  ops.define("quantized_decomposed.choose_qparams_per_token.default(input, dtype)", [](Site& site, Array x, Ignored) {
    const Array largest = abs(x).max({x.normalize_axis(-1)});
    const Array scale = maximum(x.dtype() == DType::kF16 ? largest.widened() : largest, 1e-5) / 127;
    return as_recorded(site, {scale, scale.filled(0)});
  });
  ops.define(
      "quantized_decomposed.choose_qparams_per_token_asymmetric.default | "
      "quantized_decomposed._choose_qparams_per_token_asymmetric_impl.default (input, dtype)",
      [](Site& site, Array x, Ignored) {
        const MinMax min_max = MinMax::of(x, {x.normalize_axis(-1)});
        const Array scale = min_max.asymmetric({-128, 127}, std::numeric_limits<float>::epsilon())[0];
        const Array low = min_max.low / scale;
        const Array high = min_max.high / scale;
        const Array zero = where((-128 + low) + (127 + high) > 0, -128 - low, 127 - high);
        return as_recorded(site, {scale, round(clamp(zero, -128, 127))});
      });
  ops.define(
      "torchao.choose_qparams_affine.default(input, mapping_type, block_size, target_dtype, quant_min=None, "
      "quant_max=None, eps=None, scale_dtype=None, zero_point_dtype=None, keepdim=False)",
      [](Site& site, Array x, const std::string& mapping, const Shape& block, DType dtype, Limit min, Limit max,
         std::optional<double> epsilon, Ignored, Ignored, Ignored) {
        const double min_normal = x.dtype() == DType::kF16 ? 0x1p-14 : std::numeric_limits<float>::min();
        return as_recorded(
            site, choose_affine(x, mapping, block, QuantRange::of(dtype, min, max), epsilon.value_or(min_normal)));
      });
}

}  // namespace

void define_quantization(Operators& ops) {
  define_decomposed(ops);
  define_choose_qparams(ops);
  ops.define(
      "torchao.quantize_affine.default(input, block_size, scale, zero_point, output_dtype, quant_min=None, "
      "quant_max=None)",
      [](Array x, const Shape& block, Array scale, MaybeArray zero, DType dtype, Limit min, Limit max) {
        return quantize(x, {scale.at_least(1), zero, block_counts(x, block)}, QuantRange::of(dtype, min, max), dtype);
      });
  ops.define(
      "torchao.dequantize_affine.default(input, block_size, scale, zero_point, input_dtype, quant_min=None, "
      "quant_max=None, output_dtype=None)",
      [](Array x, const Shape& block, Array scale, MaybeArray zero, Ignored, Limit min, Limit max, MaybeDType result) {
        return dequantize(x, {scale, zero, block_counts(x, block)}, QuantRange::of(x.dtype(), min, max), result);
      });

  // A weight that wraps other tensors arrives as a list of alternating names and values.
  ops.define("export.access_subclass_inner_tensor.default(src_subclass_tensor, attr)",
             [](List parts, const std::string& name) {
               for (size_t i = 0; i + 1 < parts.size(); i += 2) {
                 if (parts[i].as<std::string>() != nullptr && *parts[i].as<std::string>() == name) return parts[i + 1];
               }
               fail("it takes a weight that wraps a tensor named {}", in_quotes(name));
             });

  ops.define(
      "fake_quantize_per_tensor_affine | fake_quantize_per_tensor_affine.tensor_qparams "
      "(self, scale, zero_point, quant_min, quant_max)",
      [](Array x, Operand scale, Operand zero, int64_t min, int64_t max) {
        return fake_quantize(x, per_tensor(x, scale, zero), min, max);
      });
  ops.define("fake_quantize_per_channel_affine(self, scale, zero_point, axis, quant_min, quant_max)",
             [](Array x, Array scale, Array zero, int64_t axis, int64_t min, int64_t max) {
               return fake_quantize(x, per_channel_params(x, scale, zero, axis), min, max);
             });
  ops.define("_weight_int8pack_mm(self, mat2, scales)", [](Array x, Array weight, Array scale) {
    const QuantRange range = QuantRange::of(weight.dtype(), {}, {});
    return ir::matmul(x, dequantize(weight, per_channel_params(weight, scale, {}, 0), range, x.dtype()).transpose());
  });
}

}  // namespace lowbeam::aten
