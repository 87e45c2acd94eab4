// Factorizations and triangular solves of one matrix, by Eigen. They compute in float64, whatever the dtype.
#pragma once

#include <memory>

#include "backends/cpu/kernels/matrix.h"

namespace lowbeam::cpu {

/// It keeps its working memory from one matrix to the next. Each factorization writes its factors to one row, as
/// `ir::Factorize` lays them out.
class LinearAlgebra {
 public:
  LinearAlgebra(int64_t rows, int64_t columns);
  ~LinearAlgebra();
  LinearAlgebra(const LinearAlgebra&) = delete;
  LinearAlgebra& operator=(const LinearAlgebra&) = delete;

  void lu(const Matrix& a, const Matrix& factors);
  void cholesky(const Matrix& a, const Matrix& factors);
  void qr(const Matrix& a, bool full, const Matrix& factors);
  void eigh(const Matrix& a, const Matrix& factors);
  void svd(const Matrix& a, bool full, const Matrix& factors);

  /// `b` and `x` have `count` columns.
  void solve_triangular(const Matrix& a, bool upper, bool unit_diagonal, const Matrix& b, int64_t count,
                        const Matrix& x);

 private:
  struct Workspace;
  std::unique_ptr<Workspace> work_;
};

}  // namespace lowbeam::cpu
