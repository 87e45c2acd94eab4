#include "base/elementwise.h"

namespace lowbeam {

bool is_defined_on(UnaryKind kind, DType dtype) {
  switch (kind) {
    case UnaryKind::kNeg:
    case UnaryKind::kAbs: return dtype != DType::kBool;
    case UnaryKind::kNot: return !is_float(dtype);
    default: return is_float(dtype);
  }
}

bool is_defined_on(BinaryKind kind, DType dtype) {
  switch (kind) {
    case BinaryKind::kAnd:
    case BinaryKind::kOr:
    case BinaryKind::kXor: return !is_float(dtype);
    case BinaryKind::kMin:
    case BinaryKind::kMax: return true;
    default: return is_comparison(kind) || dtype != DType::kBool;
  }
}

}  // namespace lowbeam
