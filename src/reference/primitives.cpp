#include "reference/primitives.h"

#include <algorithm>
#include <numeric>

#include "base/element_math.h"
#include "base/index.h"
#include "base/pairwise.h"
#include "ir/shapes.h"

namespace lowbeam::reference {
namespace {

/// Calls `visit` with a zero of the type in which the reference computes on `dtype`.
template <class Visit>
Tensor with_exact_type(DType dtype, Visit visit) {
  if (dtype == DType::kBool) return visit(Bool{});
  return is_float(dtype) ? visit(double{}) : visit(int64_t{});
}

/// The elements in row-major order.
template <class T>
std::vector<T> elements(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  std::vector<T> result(dense.count());
  with_element_type(dense.dtype(), [&]<class Stored>(Stored /*zero*/) {
    std::transform(dense.data<Stored>(), dense.data<Stored>() + result.size(), result.begin(), cast_element<T, Stored>);
  });
  return result;
}

/// Uses several accumulators for speed, since `lowbeam check` runs whole models through here.
template <class T>
T dot(const T* a, const T* b, int64_t length) {
  constexpr int64_t kSums = 8;
  std::array<T, kSums> sums{};
  const auto add = [&](T& sum, int64_t k) {
    sum = compute(BinaryKind::kAdd, sum, compute(BinaryKind::kMul, a[k], b[k]));
  };
  int64_t k = 0;
  for (; k + kSums <= length; k += kSums) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSums; ++i) add(sums[i], k + i);
  }
  for (; k < length; ++k) add(sums[0], k);
  return std::accumulate(sums.begin() + 1, sums.end(), sums[0],
                         [](T x, T y) { return compute(BinaryKind::kAdd, x, y); });
}

template <class T>
concept EvaluatedElsewhere = ir::CompositeOp<T> || ir::ControlOp<T> || ir::OneOf<T, ir::Input, ir::Weight>;

class Primitives {
 public:
  Primitives(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes)
      : in_(operands), sizes_(sizes), dtype_(node.dtype()), shape_(sizes.evaluate(node.shape())) {}

  template <EvaluatedElsewhere T>
  Tensor operator()(const T& /*op*/) const {
    bug("{} reached the evaluator of primitives", T::kName);
  }

  Tensor operator()(const ir::Constant& op) const { return Tensor::filled(op.value, shape_); }
  Tensor operator()(const ir::SizeValue& op) const { return Tensor::filled({dtype_, sizes_.evaluate(op.size)}, {}); }

  Tensor operator()(const ir::Iota& /*op*/) const {
    return generate([](int64_t i) { return i; });
  }

  Tensor operator()(const ir::Unary& op) const {
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      return generate([&, x = elements<T>(in_[0])](int64_t i) { return compute(op.kind, x[i]); });
    });
  }

  Tensor operator()(const ir::Binary& op) const {
    return with_exact_type(in_[0].dtype(), [&]<class T>(T /*zero*/) {
      const std::vector<T> a = elements<T>(in_[0]);
      const std::vector<T> b = elements<T>(in_[1]);
      if (is_comparison(op.kind)) return generate([&](int64_t i) { return compare(op.kind, a[i], b[i]); });
      return generate([&](int64_t i) { return compute(op.kind, a[i], b[i]); });
    });
  }

  Tensor operator()(const ir::Bitcast& /*op*/) const { return {dtype_, shape_, in_[0].strides(), in_[0].bytes()}; }

  Tensor operator()(const ir::Cast& /*op*/) const {
    if (in_[0].dtype() == DType::kU64) return rounded(elements<uint64_t>(in_[0]));
    return with_exact_type(in_[0].dtype(), [&]<class T>(T /*zero*/) { return rounded(elements<T>(in_[0])); });
  }

  Tensor operator()(const ir::Select& /*op*/) const {
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      const std::vector<Bool> condition = elements<Bool>(in_[0]);
      const std::vector<T> yes = elements<T>(in_[1]);
      const std::vector<T> no = elements<T>(in_[2]);
      return generate([&](int64_t i) { return condition[i] != Bool{} ? yes[i] : no[i]; });
    });
  }

  Tensor operator()(const ir::Reshape& /*op*/) const { return in_[0].reshaped(shape_); }
  Tensor operator()(const ir::Permute& op) const { return in_[0].permuted(op.order); }

  Tensor operator()(const ir::Broadcast& /*op*/) const {
    Extents strides = in_[0].strides();
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (in_[0].shape()[axis] == 1) strides[axis] = 0;
    }
    return in_[0].view(shape_, strides);
  }

  Tensor operator()(const ir::Slice& op) const {
    return in_[0].sliced(op.axis, sizes_.evaluate(op.start), shape_[op.axis], op.step);
  }

  Tensor operator()(const ir::Concat& op) const {
    Tensor result = Tensor::uninitialized(dtype_, shape_);
    int64_t start = 0;
    for (const Tensor& part : in_) {
      result.sliced(op.axis, start, part.shape()[op.axis]).copy_from(part);
      start += part.shape()[op.axis];
    }
    return result;
  }

  Tensor operator()(const ir::Gather& op) const {
    const std::span indices = in_.subspan(1);
    const int64_t count = indices[0].count();
    Extents rows_shape(in_[0].shape().begin() + std::ssize(indices) - 1, in_[0].shape().end());
    rows_shape[0] = count;
    const Tensor rows = Tensor::uninitialized(dtype_, rows_shape);
    for (int64_t row = 0; row < count; ++row) {
      Tensor picked = in_[0];
      for (int axis = 0; axis < std::ssize(indices); ++axis) {
        const int64_t index = indices[axis].at(row).to_integer();
        picked = picked.sliced(axis, checked_index(index, picked.shape()[axis], op.wraps), 1);
      }
      const Tensor target = rows.sliced(0, row, 1);
      target.copy_from(picked.reshaped(target.shape()));
    }
    return rows.reshaped(shape_);
  }

  Tensor operator()(const ir::Scatter& op) const {
    const std::span indices = in_.subspan(2);
    const int64_t width = element_count(std::span(shape_).subspan(indices.size()));
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      std::vector<T> result = elements<T>(in_[0]);
      const std::vector<T> updates = elements<T>(in_[1]);
      for (int64_t update = 0; update < indices[0].count(); ++update) {
        int64_t row = 0;
        for (size_t axis = 0; axis < indices.size(); ++axis) {
          row = row * shape_[axis] + checked_index(indices[axis].at(update).to_integer(), shape_[axis], op.wraps);
        }
        for (int64_t i = 0; i < width; ++i) {
          T& element = result[row * width + i];
          const T given = updates[update * width + i];
          element = op.combines ? compute(step_of(op.kind), element, given) : given;
        }
      }
      return rounded(result);
    });
  }

  Tensor operator()(const ir::Scan& op) const {
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      std::vector<T> x = elements<T>(in_[0]);
      for (int64_t i = 0; i < std::ssize(x); ++i) {
        if (i % shape_.back() != 0) x[i] = compute(step_of(op.kind), x[i - 1], x[i]);
      }
      return rounded(x);
    });
  }

  Tensor operator()(const ir::ArgSort& op) const {
    return with_exact_type(in_[0].dtype(), [&]<class T>(T /*zero*/) {
      const std::vector<T> x = elements<T>(in_[0]);
      std::vector<int64_t> order(in_[0].shape().back());
      std::vector<int64_t> result;
      for (size_t row = 0; row < x.size(); row += order.size()) {
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
          return op.descending ? sorts_before(x[row + j], x[row + i]) : sorts_before(x[row + i], x[row + j]);
        });
        result.insert(result.end(), order.begin(), order.begin() + shape_.back());
      }
      return rounded(result);
    });
  }

  Tensor operator()(const ir::Reduce& op) const {
    ir::Axes reduced_last = ir::all_axes(in_[0].rank());
    std::ranges::stable_partition(reduced_last, [&](int axis) { return std::ranges::count(op.axes, axis) == 0; });
    const int64_t length = element_count(ir::permuted(in_[0].shape(), op.axes));
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      const std::vector<T> x = elements<T>(in_[0].permuted(reduced_last));
      const auto step = [&](T a, T b) { return compute(step_of(op.kind), a, b); };
      return generate(
          [&](int64_t i) { return reduce_pairwise(x.data() + i * length, length, identity_of<T>(op.kind), step); });
    });
  }

  Tensor operator()(const ir::MatMul& /*op*/) const {
    constexpr int64_t kCachedColumns = 16;  // these stay in cache while every row is multiplied by them
    const int64_t depth = in_[0].shape().back();
    const int64_t columns = shape_.back();
    const int rank = in_[1].rank();
    const bool is_batched = rank > 2;
    return with_exact_type(dtype_, [&]<class T>(T /*zero*/) {
      const std::vector<T> a = elements<T>(in_[0]);
      const std::vector<T> b = elements<T>(in_[1].permuted(ir::moving_order(rank, rank - 1, rank - 2)));
      std::vector<T> result(element_count(shape_));
      for (int64_t first = 0; first < columns; first += kCachedColumns) {
        for (int64_t row = 0; row * columns < std::ssize(result); ++row) {
          const T* matrix = b.data() + (is_batched ? row / shape_[shape_.size() - 2] : 0) * columns * depth;
          for (int64_t column = first; column < std::min(first + kCachedColumns, columns); ++column) {
            result[row * columns + column] = dot(a.data() + row * depth, matrix + column * depth, depth);
          }
        }
      }
      return rounded(result);
    });
  }

 private:
  template <class T>
  Tensor rounded(const std::vector<T>& values) const {
    Tensor result = Tensor::uninitialized(dtype_, shape_);
    with_element_type(dtype_, [&]<class Stored>(Stored /*zero*/) {
      std::ranges::transform(values, result.data<Stored>(), cast_element<Stored, T>);
    });
    return result;
  }

  /// The result whose element at each row-major position is `element(position)`.
  template <class Element>
  Tensor generate(const Element& element) const {
    std::vector<decltype(element(0))> values(element_count(shape_));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(i);
    return rounded(values);
  }

  std::span<const Tensor> in_;
  const sym::Bindings& sizes_;
  DType dtype_;
  Extents shape_;
};

}  // namespace

Tensor evaluate_primitive(ir::Value node, std::span<const Tensor> operands, const sym::Bindings& sizes) {
  return std::visit(Primitives(node, operands, sizes), node.op());
}

}  // namespace lowbeam::reference
