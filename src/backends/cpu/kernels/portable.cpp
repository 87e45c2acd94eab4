// Plain loops for every kind and dtype.
#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/install.h"
#include "base/element_math.h"
#include "base/pairwise.h"

namespace lowbeam::cpu {
namespace {

template <class T>
const T* operand(const Row& row, size_t index) {
  return static_cast<const T*>(row.in[index]);
}

template <class T, UnaryKind kKind>
void unary(const Row& row) {
  const T* x = operand<T>(row, 0);
  std::transform(x, x + row.length, static_cast<T*>(row.out), [](T value) { return compute(kKind, value); });
}

template <class T, BinaryKind kKind>
void binary(const Row& row) {
  const T* a = operand<T>(row, 0);
  const T* b = operand<T>(row, 1);
  if constexpr (is_comparison(kKind)) {
    std::transform(a, a + row.length, b, static_cast<Bool*>(row.out), [](T x, T y) { return compare(kKind, x, y); });
  } else {
    std::transform(a, a + row.length, b, static_cast<T*>(row.out), [](T x, T y) { return compute(kKind, x, y); });
  }
}

template <class T, ReduceKind kKind>
void reduce(const Row& row) {
  const auto step = [](T a, T b) { return compute(step_of(kKind), a, b); };
  const T* x = operand<T>(row, 0);
  if constexpr (std::is_floating_point_v<T> && kKind == ReduceKind::kSum) {
    *static_cast<T*>(row.out) = reduce_pairwise(x, row.length, identity_of<T>(kKind), step);
  } else {
    *static_cast<T*>(row.out) = std::accumulate(x, x + row.length, identity_of<T>(kKind), step);
  }
}

template <class T>
void choose(const Row& row) {
  const Bool* condition = operand<Bool>(row, 0);
  const T* yes = operand<T>(row, 1);
  const T* no = operand<T>(row, 2);
  T* out = static_cast<T*>(row.out);
  for (int64_t i = 0, length = row.length; i < length; ++i) {
    const T if_true = yes[i];  // reading both sides lets the compiler blend vectors
    const T if_false = no[i];
    out[i] = condition[i] != Bool{} ? if_true : if_false;
  }
}

template <class From, class To>
void convert(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  const int64_t source_stride = from.column_stride;
  const int64_t target_stride = to.column_stride;
  for (int64_t row = 0; row < rows; ++row) {
    const From* source = from.at<From>(row);
    To* target = to.at<To>(row);
    if (target_stride == 1 && source_stride == 0) {
      std::fill_n(target, columns, cast_element<To>(*source));
    } else if (std::is_same_v<From, To> && target_stride == 1 && source_stride == 1) {
      std::transform(source, source + columns, target, cast_element<To, From>);
    } else {
      for (int64_t i = 0; i < columns; ++i) target[i * target_stride] = cast_element<To>(source[i * source_stride]);
    }
  }
}

/// Calls `visit` with each kind as a template argument.
template <class Kind>
void for_each_kind(const auto& visit) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (visit.template operator()<static_cast<Kind>(kIndex)>(), ...);
  }
  (std::make_index_sequence<names_of(Kind{}).size()>());
}

template <class T>
void install_arithmetic(Kernels& kernels, DType dtype) {
  for_each_kind<UnaryKind>([&]<UnaryKind kKind>() { kernels.unary[dtype][kKind] = unary<T, kKind>; });
  for_each_kind<BinaryKind>([&]<BinaryKind kKind>() { kernels.binary[dtype][kKind] = binary<T, kKind>; });
  for_each_kind<ReduceKind>([&]<ReduceKind kKind>() { kernels.reduce[dtype][kKind] = reduce<T, kKind>; });
  kernels.choose[dtype] = choose<T>;
}

}  // namespace

void install_portable(Kernels& kernels) {
  install_arithmetic<Bool>(kernels, DType::kBool);
  install_arithmetic<int64_t>(kernels, DType::kI64);
  install_arithmetic<float>(kernels, DType::kF32);
  install_arithmetic<double>(kernels, DType::kF64);
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      kernels.convert_strided[from][to] = with_element_type(from, [&]<class From>(From /*zero*/) {
        return with_element_type(to, []<class To>(To /*zero*/) -> ConvertKernel { return convert<From, To>; });
      });
    }
  }
  kernels.convert_dense = kernels.convert_strided;
}

}  // namespace lowbeam::cpu
