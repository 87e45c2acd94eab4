#include "writers/mlir/linalg/search.h"

#include "writers/mlir/linalg/scalar.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {

// The answer lies from `first` to `first + rest`, and each iteration halves that.
std::string search(Function& f, const ir::SearchSorted& op, const TensorValue& sorted, const std::string& length,
                   const std::string& value) {
  using enum BinaryKind;
  const auto apply = [&](BinaryKind kind, const std::string& a, const std::string& b) {
    return scalar_binary(f, kind, a, b, DType::kI64);
  };
  const std::string zero = scalar_constant(f, {DType::kI64, 0});
  const std::string one = scalar_constant(f, {DType::kI64, 1});
  std::string row;
  for (size_t axis = 0; axis + 1 < sorted.type.shape.size(); ++axis)
    row += f.op("linalg.index {} : index", axis) + ", ";

  const std::string result = f.new_name();
  std::string first = f.new_name();
  std::string rest = f.new_name();
  f.statement(fmt::format("{}:2 = scf.while ({} = {}, {} = {}) : (i64, i64) -> (i64, i64) {{", result, first, zero,
                          rest, length));
  f.statement(fmt::format("scf.condition({}) {}, {} : i64, i64", apply(kLess, zero, rest), first, rest));
  first = f.new_name();
  rest = f.new_name();
  f.statement(fmt::format("}} do {{ ^bb0({}: i64, {}: i64):", first, rest));
  const std::string half = f.op("arith.shrui {}, {} : i64", rest, one);
  const std::string middle = f.op("arith.index_cast {} : i64 to index", apply(kAdd, first, half));
  const std::string element = f.op("tensor.extract {}[{}{}] : {}", sorted.name, row, middle, type_text(sorted.type));
  const std::string is_after = scalar_binary(f, op.right ? kLess : kLessEqual, value, element, sorted.type.dtype);
  const std::string next =
      f.op("arith.select {}, {}, {} : i64", is_after, first, apply(kAdd, first, apply(kSub, rest, half)));
  f.statement(fmt::format("scf.yield {}, {} : i64, i64", next, half));
  f.statement("}");
  return result + "#0";
}

}  // namespace lowbeam::mlir::linalg
