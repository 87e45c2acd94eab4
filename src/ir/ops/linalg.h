// The composites of linear algebra, on stacks of matrices in float32 or float64.
#pragma once

#include <array>
#include <vector>

#include "ir/ops/primitives.h"

namespace lowbeam::ir {

/// What a matrix A of M rows and N columns is factorized into. K is the smaller of the two sizes.
enum class FactorKind : uint8_t {
  /// L and U in one square matrix, without L's unit diagonal; and the order of the rows, so that A[order] = L U.
  kLu,
  /// The lower triangular L of A = L L', from A's lower triangle. Its diagonal is NaN from the first leading minor on
  /// that is not positive definite.
  kCholesky,
  /// Q [M, K] and R [K, N], with the signs that LAPACK's Householder reflections give.
  kQr,
  /// The ascending eigenvalues and the eigenvectors, as columns, of a symmetric matrix.
  kEigh,
  /// U [M, K], the descending singular values, and V [N, K].
  kSvd,
};

constexpr auto names_of(FactorKind /*any*/) {
  return std::to_array<std::string_view>({"lu", "cholesky", "qr", "eigh", "svd"});
}

/// [batch..., M, N] gives [batch..., elements]: the factors of each matrix, one after the other in row-major order.
struct Factorize {
  static constexpr std::string_view kName = "factorize";
  FactorKind kind{};
  /// Whether Q, U and V are square, and R as large as A.
  bool full = false;

  std::vector<Shape> factor_shapes(Expr rows, Expr columns) const;

  static void fields(auto& self, auto visit) { visit("kind", self.kind), visit("full", self.full); }
  bool operator==(const Factorize&) const = default;
};

/// (A [batch..., N, N], B [batch..., N, K]): the X of A X = B. It reads only one triangle of A.
struct SolveTriangular {
  static constexpr std::string_view kName = "solve_triangular";
  bool upper = false;
  bool unit_diagonal = false;

  static void fields(auto& self, auto visit) { visit("upper", self.upper), visit("unit_diagonal", self.unit_diagonal); }
  bool operator==(const SolveTriangular&) const = default;
};

}  // namespace lowbeam::ir
