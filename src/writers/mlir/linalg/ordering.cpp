#include "writers/mlir/linalg/ordering.h"

#include "base/function_ref.h"
#include "ir/indexing.h"
#include "writers/mlir/linalg/scalar.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

using enum BinaryKind;

/// Scalar code that works on positions, as `i64`, in the row that the enclosing loops have picked.
class InRow {
 public:
  InRow(Function& f, size_t rank) : f_(f) {
    for (size_t axis = 0; axis + 1 < rank; ++axis) row_ += f.op("linalg.index {} : index", axis) + ", ";
  }

  std::string number(int64_t value) { return scalar_constant(f_, {DType::kI64, value}); }
  std::string apply(BinaryKind kind, const std::string& a, const std::string& b) {
    return scalar_binary(f_, kind, a, b, DType::kI64);
  }
  std::string select(const std::string& condition, const std::string& yes, const std::string& no) {
    return f_.op("arith.select {}, {}, {} : i64", condition, yes, no);
  }

  std::string element(const TensorValue& x, const std::string& position) {
    const std::string index = f_.op("arith.index_cast {} : i64 to index", position);
    return f_.op("tensor.extract {}[{}{}] : {}", x.name, row_, index, type_text(x.type));
  }

  /// The first of the `count` positions from `start` on at which a monotonic condition holds, or else their end.
  std::string bisect(const std::string& start, const std::string& count,
                     FunctionRef<std::string(const std::string&)> holds) {
    const std::string result = f_.new_name();
    std::string first = f_.new_name();
    std::string rest = f_.new_name();
    f_.statement(fmt::format("{}:2 = scf.while ({} = {}, {} = {}) : (i64, i64) -> (i64, i64) {{", result, first, start,
                             rest, count));
    f_.statement(fmt::format("scf.condition({}) {}, {} : i64, i64", apply(kLess, number(0), rest), first, rest));
    first = f_.new_name();
    rest = f_.new_name();
    f_.statement(fmt::format("}} do {{ ^bb0({}: i64, {}: i64):", first, rest));
    const std::string half = f_.op("arith.shrui {}, {} : i64", rest, number(1));
    const std::string is_early = holds(apply(kAdd, first, half));
    f_.statement(fmt::format("scf.yield {}, {} : i64, i64",
                             select(is_early, first, apply(kAdd, first, apply(kSub, rest, half))), half));
    f_.statement("}");
    return result + "#0";
  }

 private:
  Function& f_;
  std::string row_;
};

/// NaN counts as the greatest.
std::string is_less(Function& f, const std::string& a, const std::string& b, DType dtype) {
  std::string less = scalar_binary(f, kLess, a, b, dtype);
  if (!is_float(dtype)) return less;
  const std::string is_number = scalar_binary(f, kEqual, a, a, dtype);
  const std::string is_below_nan =
      scalar_binary(f, kAnd, is_number, scalar_binary(f, kNotEqual, b, b, dtype), DType::kBool);
  return scalar_binary(f, kOr, less, is_below_nan, DType::kBool);
}

/// The element of `order` that comes to `place` when its sorted runs of `width` are merged in pairs.
std::string merged_at(Function& f, const TensorValue& keys, const TensorValue& order, bool descending,
                      const std::string& length, int64_t width, const std::string& place) {
  InRow row(f, keys.type.shape.size());
  const std::string left = row.apply(kAnd, place, row.number(-2 * width));
  const std::string right = row.apply(kMin, row.apply(kAdd, left, row.number(width)), length);
  const std::string end = row.apply(kMin, row.apply(kAdd, left, row.number(2 * width)), length);
  const std::string last = row.apply(kSub, length, row.number(1));
  const auto is_right_first = [&](const std::string& in_left, const std::string& in_right) {
    const std::string a = row.element(keys, row.element(order, row.apply(kMin, in_left, last)));
    const std::string b = row.element(keys, row.element(order, row.apply(kMin, in_right, last)));
    return is_less(f, descending ? a : b, descending ? b : a, keys.type.dtype);
  };
  // What precedes the place is a start of each run. The two ends of those have a known sum.
  const std::string sum = row.apply(kAdd, place, right);
  const std::string least = row.apply(kMax, left, row.apply(kSub, sum, end));
  const std::string count = row.apply(kSub, row.apply(kMin, place, right), least);
  const std::string in_left = row.bisect(least, count, [&](const std::string& candidate) {
    return is_right_first(candidate, row.apply(kSub, row.apply(kSub, sum, candidate), row.number(1)));
  });
  const std::string in_right = row.apply(kSub, sum, in_left);
  const std::string better = row.select(is_right_first(in_left, in_right), in_right, in_left);
  const std::string unless_left_ended = row.select(row.apply(kLess, in_right, end), better, in_left);
  return row.element(order, row.select(row.apply(kLess, in_left, right), unless_left_ended, in_right));
}

}  // namespace

std::string search(Function& f, const ir::SearchSorted& op, const TensorValue& sorted, const std::string& length,
                   const std::string& value) {
  InRow row(f, sorted.type.shape.size());
  return row.bisect(row.number(0), length, [&](const std::string& position) {
    return scalar_binary(f, op.right ? kLess : kLessEqual, value, row.element(sorted, position), sorted.type.dtype);
  });
}

TensorValue merge_sort(Function& f, const TensorValue& keys, bool descending) {
  const ir::Shape& shape = keys.type.shape;
  const int rank = static_cast<int>(shape.size());
  const std::string length = f.op("arith.index_cast {} : index to i64", f(shape.back()));
  const auto at_each_place = [&](FunctionRef<std::string(const std::string&)> position) {
    return f.generic(
        rank, {}, {f.empty({DType::kI64, shape}), ir::all_axes(rank)}, [&](std::span<const std::string> /*none*/) {
          return position(f.op("arith.index_cast {} : index to i64", f.op("linalg.index {} : index", rank - 1)));
        });
  };
  TensorValue order = at_each_place([](const std::string& place) { return place; });
  for (int64_t width = 1; width < ir::longest(shape.back()); width *= 2) {
    order = at_each_place(
        [&](const std::string& place) { return merged_at(f, keys, order, descending, length, width, place); });
  }
  return order;
}

}  // namespace lowbeam::mlir::linalg
