// Random numbers are hashes of a key and a position, in plain integer arithmetic, so every target draws the same ones.
#include <cmath>
#include <numbers>

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

constexpr int64_t kWords = int64_t{1} << 32;

/// A bijection on 32 bits, held in int64 so that no product overflows.
Array mixed(Array x) {
  constexpr int64_t kMultiplier = 0x45D9F3B;
  const auto folded = [](Array word) { return word ^ (word / (1 << 16)); };
  for (int round = 0; round < 2; ++round) x = (folded(x) * kMultiplier) & (kWords - 1);
  return folded(x);
}

Array random_words(Site& site, const Shape& shape) {
  const Array key = site.random_key() & sym::kUnbounded;
  const Array stream = mixed(mixed(key / kWords + 1) ^ (key & (kWords - 1)));
  const Array position = arange(site.builder(), sym::product(shape)) & (kWords - 1);
  return mixed(mixed(position ^ stream) ^ mixed(stream ^ (kWords - 1))).reshape(shape);
}

/// Uniform in [0, 1), in steps that `dtype` can represent exactly.
Array uniform(Site& site, const Shape& shape, DType dtype) {
  const int digits = dtype == DType::kF64 ? 32 : dtype == DType::kF16 ? 11 : dtype == DType::kBF16 ? 8 : 24;
  return (random_words(site, shape) / (kWords >> digits)).cast(dtype) * std::ldexp(1.0, -digits);
}

DType wide_float(DType dtype) { return dtype == DType::kF64 ? dtype : DType::kF32; }

Array exponential(Site& site, const Shape& shape, DType dtype) {
  return -log1p(-uniform(site, shape, wide_float(dtype)));
}

// The Box-Muller transform.
Array normal(Site& site, const Shape& shape, DType dtype) {
  const Array radius = sqrt(2 * exponential(site, shape, dtype));
  return (radius * cos(uniform(site, shape, wide_float(dtype)) * (2 * std::numbers::pi))).cast(dtype);
}

/// Uses the recorded type, because the default of these operators' `dtype` is not None.
Array integers(Site& site, Expr low, Expr high) {
  const ir::Type type = site.result_types().at(0);
  site.builder().require(sym::less(low, high));
  const Array upper = random_words(site, type.shape) / 2 * kWords;
  return (low + (upper + random_words(site, type.shape)) % (high - low)).cast(type.dtype);
}

Array scaled_normal(Site& site, Operand mean, Operand deviation, const Shape& shape, DType dtype) {
  const auto wide = [&](Operand x) { return Array(site.builder(), x.value).cast(wide_float(dtype)); };
  return (wide(mean) + wide(deviation) * normal(site, shape, wide_float(dtype))).cast(dtype);
}

/// A `torch.Generator` cannot be exported, so this argument must be None.
using NoGenerator = std::optional<Subgraph>;

void define_by_shape(Operators& ops) {
  for (const auto draw : {uniform, normal}) {
    const std::string_view name = draw == uniform ? "rand" : "randn";
    ops.define(fmt::format("{}(size, dtype=None)", name), [=](Site& site, const Shape& shape, MaybeDType dtype) {
      return draw(site, shape, dtype.value_or(DType::kF32));
    });
    ops.define(fmt::format("{}.generator(size, generator, dtype=None)", name),
               [=](Site& site, const Shape& shape, const NoGenerator&, MaybeDType dtype) {
                 return draw(site, shape, dtype.value_or(DType::kF32));
               });
    ops.define(fmt::format("{}_like(self, dtype=None)", name),
               [=](Site& site, Array x, MaybeDType dtype) { return draw(site, x.shape(), dtype.value_or(x.dtype())); });
  }
  ops.define("randint(high, size, dtype=4)",
             [](Site& site, Expr high, Ignored, Ignored) { return integers(site, 0, high); });
  ops.define("randint.low(low, high, size, dtype=4)",
             [](Site& site, Expr low, Expr high, Ignored, Ignored) { return integers(site, low, high); });
  ops.define("randint_like(self, high, dtype=None)",
             [](Site& site, Ignored, Expr high, Ignored) { return integers(site, 0, high); });
  ops.define("randint_like.low_dtype(self, low, high, dtype=None)",
             [](Site& site, Ignored, Expr low, Expr high, Ignored) { return integers(site, low, high); });
  ops.define("randperm(n, dtype=4)", [](Site& site, Expr count, Ignored) {
    return random_words(site, {count}).argsort(0).cast(site.result_types().at(0).dtype);
  });
}

void define_distributions(Operators& ops) {
  ops.define("uniform(self, from=0, to=1, generator=None)",
             [](Site& site, Array x, double low, double high, const NoGenerator&) {
               return low + (high - low) * uniform(site, x.shape(), x.dtype());
             });
  ops.define("exponential(self, lambd=1, generator=None)", [](Site& site, Array x, double rate, const NoGenerator&) {
    return (exponential(site, x.shape(), x.dtype()) / rate).cast(x.dtype());
  });
  ops.define("normal_ | normal_functional (self, mean=0, std=1, generator=None)",
             [](Site& site, Array x, Operand mean, Operand deviation, const NoGenerator&) {
               return scaled_normal(site, mean, deviation, x.shape(), x.dtype());
             });
  const auto around = [](Site& site, Operand mean, Operand deviation, const NoGenerator&) {
    return scaled_normal(site, mean, deviation, broadcast_shape(mean.value.shape(), deviation.value.shape()),
                         result_type({mean, deviation}));
  };
  ops.define("normal.Tensor_float(mean, std=1, generator=None)", around);
  ops.define("normal.float_Tensor | normal.Tensor_Tensor (mean, std, generator=None)", around);
  ops.define("normal.float_float(mean, std, size, generator=None, dtype=None)",
             [](Site& site, Operand mean, Operand deviation, const Shape& shape, const NoGenerator&, MaybeDType dtype) {
               return scaled_normal(site, mean, deviation, shape, dtype.value_or(DType::kF32));
             });
  const auto bernoulli = [](Site& site, Array x, Operand chance, const NoGenerator&) {
    return (uniform(site, x.shape(), DType::kF32) < x.sibling(chance.value).cast(DType::kF32)).cast(x.dtype());
  };
  ops.define("bernoulli.p | bernoulli.Tensor (self, p, generator=None)", bernoulli);
  ops.define("bernoulli_.float(self, p=0.5, generator=None)", bernoulli);
  ops.define("bernoulli(self, generator=None)",
             [=](Site& site, Array x, const NoGenerator& none) { return bernoulli(site, x, x, none); });
  ops.define(
      "multinomial(self, num_samples, replacement=False, generator=None)", Promotion::kWiden,
      [](Site& site, Array weights, Expr count, bool replaces, const NoGenerator&) {
        // The exponential race: the largest ratios of weight to exponential noise are a sample without replacement.
        if (!replaces) {
          return (weights / (exponential(site, weights.shape(), weights.dtype()) + 1e-30)).argsort(-1, true, count);
        }
        const Array ends = weights.scan(ReduceKind::kSum, -1);
        const Array fractions = uniform(site, with_size(weights.shape(), weights.rank() - 1, count), weights.dtype());
        return search_sorted(ends, (1 - fractions) * ends.max({-1}), false);
      });
}

}  // namespace

void define_random(Operators& ops) {
  define_by_shape(ops);
  define_distributions(ops);
}

}  // namespace lowbeam::aten
