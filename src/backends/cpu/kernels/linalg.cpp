#include "backends/cpu/kernels/linalg.h"

#include <Eigen/Dense>
#include <algorithm>
#include <limits>
#include <utility>

namespace lowbeam::cpu {
namespace {

using Dense = Eigen::MatrixXd;
using Eigen::Index;

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

/// `to` has its size already.
Dense& load(const Matrix& from, Dense& to) {
  for (Index row = 0; row < to.rows(); ++row) {
    for (Index column = 0; column < to.cols(); ++column) {
      to(row, column) = from.dtype == DType::kF64 ? *from.at<double>(row, column) : *from.at<float>(row, column);
    }
  }
  return to;
}

void store(const Dense& from, const Matrix& to) {
  for (Index row = 0; row < from.rows(); ++row) {
    for (Index column = 0; column < from.cols(); ++column) {
      if (to.dtype == DType::kF64) {
        *to.at<double>(row, column) = from(row, column);
      } else {
        *to.at<float>(row, column) = static_cast<float>(from(row, column));
      }
    }
  }
}

/// Stores a factor at the start of a row, and returns the rest of the row.
Matrix append(const Dense& factor, const Matrix& row) {
  store(factor, {row.data, row.dtype, factor.cols() * row.column_stride, row.column_stride});
  return row.from(0, factor.size());
}

}  // namespace

struct LinearAlgebra::Workspace {
  Dense a;
  Dense other;
  Eigen::PartialPivLU<Dense> lu;
  Eigen::LLT<Dense> cholesky;
  Eigen::HouseholderQR<Dense> qr;
  Eigen::SelfAdjointEigenSolver<Dense> eigh;
  Eigen::JacobiSVD<Dense> svd;

  /// Divides `a` by a power of two near its greatest magnitude, so that no square overflows, and returns that.
  double normalize() {
    const double greatest = a.cwiseAbs().maxCoeff();
    const double scale = std::isnormal(greatest) ? std::ldexp(1.0, std::ilogb(greatest)) : 1;
    a /= scale;
    return scale;
  }
};

LinearAlgebra::LinearAlgebra(int64_t rows, int64_t columns) : work_(std::make_unique<Workspace>()) {
  work_->a.resize(rows, columns);
}

LinearAlgebra::~LinearAlgebra() = default;

void LinearAlgebra::lu(const Matrix& a, const Matrix& factors) {
  const auto& lu = work_->lu.compute(load(a, work_->a));
  work_->other.resize(lu.rows(), 1);
  for (Index row = 0; row < lu.rows(); ++row) work_->other(lu.permutationP().indices()(row)) = static_cast<double>(row);
  append(work_->other, append(lu.matrixLU(), factors));
}

void LinearAlgebra::cholesky(const Matrix& a, const Matrix& factors) {
  const Dense& given = load(a, work_->a);
  const auto is_definite = [&](Index order) {
    work_->other = given.topLeftCorner(order, order);
    return work_->cholesky.compute(work_->other).info() == Eigen::Success;
  };
  Index sound = given.rows();
  if (!is_definite(sound)) {  // Eigen does not say where it stopped
    for (Index unsound = std::exchange(sound, 0); unsound - sound > 1;) {
      const Index middle = (sound + unsound) / 2;
      (is_definite(middle) ? sound : unsound) = middle;
    }
    is_definite(sound);
  }
  work_->a.setConstant(kNotANumber).topLeftCorner(sound, sound) = work_->cholesky.matrixLLT();
  work_->a.triangularView<Eigen::StrictlyUpper>().setZero();
  append(work_->a, factors);
}

void LinearAlgebra::qr(const Matrix& a, bool full, const Matrix& factors) {
  const Dense& given = load(a, work_->a);
  const Index kept = full ? given.rows() : std::min(given.rows(), given.cols());
  const double scale = given.size() == 0 ? 1 : work_->normalize();
  work_->other.setIdentity(given.rows(), kept);
  if (given.size() != 0) work_->other.applyOnTheLeft(work_->qr.compute(given).householderQ());
  const Matrix rest = append(work_->other, factors);
  if (given.size() == 0) return;
  work_->other = work_->qr.matrixQR().topRows(kept) * scale;
  work_->other.triangularView<Eigen::StrictlyLower>().setZero();
  append(work_->other, rest);
}

void LinearAlgebra::eigh(const Matrix& a, const Matrix& factors) {
  const Dense& given = load(a, work_->a);
  if (!given.allFinite() || work_->eigh.compute(given).info() != Eigen::Success) {
    append(work_->other.setConstant(given.rows() + 1, given.cols(), kNotANumber), factors);
    return;
  }
  append(work_->eigh.eigenvectors(), append(work_->other = work_->eigh.eigenvalues(), factors));
}

void LinearAlgebra::svd(const Matrix& a, bool full, const Matrix& factors) {
  const Dense& given = load(a, work_->a);
  const Index smaller = std::min(given.rows(), given.cols());
  if (smaller == 0 || !given.allFinite()) {
    const double factor = smaller == 0 ? 1 : kNotANumber;
    const auto basis = [&](Index size) -> Dense { return Dense::Identity(size, full ? size : smaller) * factor; };
    append(basis(given.cols()), append(Dense::Constant(smaller, 1, factor), append(basis(given.rows()), factors)));
    return;
  }
  const auto& svd = work_->svd.compute(
      given, full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV);
  append(svd.matrixV(), append(work_->other = svd.singularValues(), append(svd.matrixU(), factors)));
}

void LinearAlgebra::solve_triangular(const Matrix& a, bool upper, bool unit_diagonal, const Matrix& b, int64_t count,
                                     const Matrix& x) {
  Dense& triangle = load(a, work_->a);
  if (unit_diagonal) triangle.diagonal().setOnes();
  work_->other.resize(triangle.rows(), count);
  load(b, work_->other);
  upper ? triangle.triangularView<Eigen::Upper>().solveInPlace(work_->other)
        : triangle.triangularView<Eigen::Lower>().solveInPlace(work_->other);
  store(work_->other, x);
}

}  // namespace lowbeam::cpu
