#include "base/conversion.h"

#include <cmath>
#include <utility>

#include "base/element.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam {
namespace {

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T> || kIsNarrowFloat<T>;

/// Returns the index of the first element that overflows, or `count` if none does.
template <class From, class To>
int64_t convert(const From* from, To* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    to[i] = cast_element<To>(from[i]);
    if constexpr (!kIsFloat<From>) {
      const bool keeps_sign = (cast_element<double>(to[i]) < 0) == (cast_element<double>(from[i]) < 0);
      if (cast_element<int64_t>(to[i]) != cast_element<int64_t>(from[i]) || !keeps_sign) return i;
    } else if (std::isinf(cast_element<double>(to[i])) && !std::isinf(cast_element<double>(from[i]))) {
      return i;
    }
  }
  return count;
}

Extents index_at(int64_t position, const Extents& shape) {
  Extents index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

}  // namespace

Tensor checked_cast(const Tensor& tensor, DType dtype) {
  const Tensor source = tensor.dense();
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  const int64_t done = with_element_type(source.dtype(), [&]<class From>(From /*zero*/) {
    return with_element_type(dtype, [&]<class To>(To /*zero*/) -> int64_t {
      if constexpr (kIsFloat<From> == kIsFloat<To>) {
        return convert(source.data<From>(), result.data<To>(), source.count());
      }
      bug("{} is not converted to {}", name_of(source.dtype()), name_of(dtype));
    });
  });
  if (done < source.count()) {
    fail("its element {} is {}, which {} cannot hold", bracketed(index_at(done, source.shape())), source.at(done).str(),
         name_of(dtype));
  }
  return result;
}

}  // namespace lowbeam
