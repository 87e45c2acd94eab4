// Factorizations and solvers, for stacks of real matrices.
#include "aten/ops/linalg.h"

#include "aten/dims.h"
#include "aten/ops/families.h"
#include "aten/ops/formulas.h"
#include "ir/indexing.h"
#include "ir/iteration.h"
#include "ir/linalg.h"

namespace lowbeam::aten {
namespace {

using enum ir::FactorKind;
using ir::diagonal_of;

Array squared_up(Array x) { return x.conformed(with_size(x.shape(), x.normalize_axis(-1), x.size(-2))); }
Array identity_for(Array x) { return identity_like(x, x.size(-1), x.size(-1)); }

/// LAPACK's `info`: the place of the first fault along the last axis, counted from 1, or 0 if there is none.
Array info_of(Array is_faulty) {
  const Expr none = is_faulty.size(-1) + 1;
  const Array first = where(is_faulty, is_faulty.positions(-1) + 1, none).min({-1}).squeeze({-1});
  return where(first < none, first, 0).cast(DType::kI32);
}

/// `name` is the function that the model called, with which PyTorch's own message starts.
void check_info(Array info, const std::string& name) {
  const std::string_view cause =
      name.find("cholesky") != std::string::npos
          ? "the factorization could not be completed because the input is not positive-definite"
      : name.find("svd") != std::string::npos
          ? "the algorithm failed to converge because the input matrix contained non-finite values"
      : name.find("inv") != std::string::npos
          ? "the inversion could not be completed because the input matrix is singular"
          : "the solver failed because the input matrix is singular";
  Builder& b = info.builder();
  b.require(b.data_size((~any(info != 0)).cast(DType::kI64), {0, 1}), fmt::format("{}: {}", name, cause));
}

/// A result, and its `info`.
Arrays checked_if(bool checks, Arrays results, const std::string& name) {
  if (checks) check_info(results[1], name);
  return results;
}

struct Lu {
  Array factors;
  Array order;

  explicit Lu(Array matrices) {
    const Arrays parts = factorize({kLu}, squared_up(matrices));
    factors = parts[0];
    // The bounds prove to the writers that these indices need no check.
    order = clamp(parts[1].cast(DType::kI64), 0, factors.size(-1) - 1);
  }

  Array info() const { return info_of(diagonal_of(factors) == 0); }

  Array solve(Array right_sides) const {
    const Shape batch = broadcast_shape(ir::leading(factors.shape(), 2), ir::leading(right_sides.shape(), 2));
    const Shape shape = ir::joined(batch, {factors.size(-1), right_sides.size(-1)});
    const Array permuted = take_along(right_sides.broadcast(shape), -2, order.unsqueeze(-1).broadcast(shape));
    return solve_triangular({.upper = true}, factors, solve_triangular({.unit_diagonal = true}, factors, permuted));
  }

  /// The sign of the permutation, from its number of inversions.
  Array parity() const {
    const Array is_inverted =
        (order.unsqueeze(-1) > order.unsqueeze(-2)) & (factors.positions(-2) < factors.positions(-1));
    return (1 - 2 * (is_inverted.cast(DType::kI64).sum({-2, -1}).squeeze({-2, -1}) % 2)).cast(factors.dtype());
  }

  Array determinant() const { return parity() * product_of(diagonal_of(factors)); }

  Arrays sign_and_logarithm() const {
    const Array pivots = diagonal_of(factors);
    return {parity() * product_of(sign(pivots)), log(abs(pivots)).sum({-1}).squeeze({-1})};
  }

  static Array product_of(Array x) { return x.reduce(ReduceKind::kProduct, {-1}).squeeze({-1}); }
};

Arrays inverse(Array matrices, bool checks) {
  const Lu lu(matrices);
  return checked_if(checks, {lu.solve(identity_for(lu.factors)), lu.info()}, "linalg.inv");
}

Arrays solve(Array matrices, Array right_sides, bool is_left, bool checks) {
  const bool are_vectors = right_sides.rank() == 1 || right_sides.shape() == ir::leading(matrices.shape(), 1);
  const Lu lu(is_left ? matrices : matrices.transpose());
  const Array solution = are_vectors ? lu.solve(right_sides.unsqueeze(-1)).squeeze({-1})
                         : is_left   ? lu.solve(right_sides)
                                     : lu.solve(right_sides.transpose()).transpose();
  return checked_if(checks, {solution, lu.info()}, "linalg.solve");
}

Arrays cholesky(Array matrices, bool upper, bool checks) {
  const Array factor = factorize({kCholesky}, squared_up(upper ? matrices.transpose() : matrices))[0];
  return checked_if(checks, {upper ? factor.transpose() : factor, info_of(is_nan(diagonal_of(factor)))},
                    "linalg.cholesky");
}

Array cholesky_solve(Array right_sides, Array factor, bool upper) {
  const Array lower = upper ? factor.transpose() : factor;
  return solve_triangular({.upper = true}, lower.transpose(), solve_triangular({}, lower, right_sides));
}

/// 1 or -1 for each column, such that the elements of the product lean towards the positive. A vector's sign is
/// arbitrary, and this makes every target choose the same. The weights keep symmetric vectors from being ties.
Array leaning_of(Array vectors) {
  const Array weights = sqrt((vectors.positions(-2) + 2).cast(vectors.dtype()));
  const Array lean = (vectors * abs(vectors) * weights).sum({-2});
  return where(lean < 0, -1, lean.filled(1));
}

Arrays eigh(Array matrices, const std::string& triangle) {
  const Array x = squared_up(triangle == "U" || triangle == "u" ? matrices.transpose() : matrices);
  const Arrays parts = factorize({kEigh}, where(x.positions(-1) <= x.positions(-2), x, x.transpose()));
  return {parts[0], parts[1] * leaning_of(parts[1])};
}

/// U, S and V
Arrays svd(Array matrices, bool full) {
  check_info((~(abs(matrices) < kInfinity)).cast(DType::kI32), "linalg.svd");
  const Arrays parts = factorize({kSvd, full}, matrices);
  const Array signs = leaning_of(parts[2]);
  const Expr paired = parts[1].size(-1);
  return {parts[0] * pad(signs.slice(-1, 0, paired), -1, 0, parts[0].size(-1) - paired, 1), parts[1], parts[2] * signs};
}

/// The same, but for a symmetric matrix S holds the eigenvalues, with their signs.
Arrays spectrum_of(Array matrices, bool is_symmetric) {
  if (!is_symmetric) return svd(matrices, false);
  const Arrays parts = eigh(matrices, "L");
  return {parts[1], parts[0], parts[1]};
}

using Tolerance = std::optional<Operand>;

/// Which of a matrix's singular values count as nonzero.
Array are_significant(Array matrices, Array values, const Tolerance& absolute, const Tolerance& relative) {
  const auto given = [&](const Operand& x) { return values.sibling(x.value).cast(values.dtype()).unsqueeze(-1); };
  const double epsilon = values.dtype() == DType::kF64 ? 0x1p-52 : 0x1p-23;
  const Array floor = absolute ? given(*absolute) : ir::Term(0).to_array(values);
  const Array usual = ir::Term(sym::max(matrices.size(-2), matrices.size(-1))).to_array(values) * epsilon;
  const Array share = relative ? given(*relative) : where(floor > 0, 0, usual);
  return abs(values) > maximum(floor, share * abs(values).max({-1}));
}

Array pseudoinverse(Array matrices, const Tolerance& absolute, const Tolerance& relative, bool is_symmetric) {
  const Arrays parts = spectrum_of(matrices, is_symmetric);
  const Array inverses = where(are_significant(matrices, parts[1], absolute, relative), 1 / parts[1], 0);
  return matmul(parts[2] * inverses.unsqueeze(-2), parts[0].transpose());
}

Array rank_of(Array matrices, const Tolerance& absolute, const Tolerance& relative, bool is_symmetric) {
  const Array counts = are_significant(matrices, spectrum_of(matrices, is_symmetric)[1], absolute, relative);
  return counts.cast(DType::kI64).sum({-1}).squeeze({-1});
}

Array matrix_power(Array matrices, int64_t exponent) {
  if (exponent == 0) return identity_for(matrices);
  if (exponent == 1) return matrices;
  if (exponent == -1) return inverse(matrices, true)[0];
  const Array half = matrix_power(matrices, exponent / 2);
  return exponent % 2 == 0 ? matmul(half, half) : matmul(matmul(half, half), matrix_power(matrices, exponent % 2));
}

void define_solvers(Operators& ops) {
  ops.define("linalg_inv(A)", [](Array a) { return inverse(a, true)[0]; });
  ops.define("inverse(self)", [](Array a) { return inverse(a, true)[0]; });
  ops.define("linalg_inv_ex(A, check_errors=False)", [](Array a, bool checks) { return inverse(a, checks); });
  ops.define("linalg_solve(A, B, left=True)", [](Array a, Array b, bool left) { return solve(a, b, left, true)[0]; });
  ops.define("linalg_solve_ex(A, B, left=True, check_errors=False)",
             [](Array a, Array b, bool left, bool checks) { return solve(a, b, left, checks); });
  ops.define("_linalg_solve_ex(A, B, left=True, check_errors=False)", [](Array a, Array b, bool left, bool checks) {
    const Arrays results = solve(a, b, left, checks);
    return List{results[0].value(), {}, {}, results[1].value()};
  });
  ops.define("_linalg_check_errors(info, api_name, is_matrix)",
             [](Array info, const std::string& name, Ignored) { check_info(info, name); });
  ops.define("linalg_solve_triangular(self, B, upper, left=True, unitriangular=False)",
             [](Array a, Array b, bool upper, bool left, bool unit) {
               return left ? solve_triangular({upper, unit}, a, b)
                           : solve_triangular({!upper, unit}, a.transpose(), b.transpose()).transpose();
             });
  ops.define("triangular_solve(self, A, upper=True, transpose=False, unitriangular=False)",
             [](Array b, Array a, bool upper, bool transposes, bool unit) {
               const Array x = solve_triangular({upper != transposes, unit}, transposes ? a.transpose() : a, b);
               return Arrays{x, a.broadcast(with_size(x.shape(), x.rank() - 1, a.size(-1)))};
             });
  ops.define("cholesky_solve(self, input2, upper=False)",
             [](Array b, Array factor, bool upper) { return cholesky_solve(b, factor, upper); });
  ops.define("cholesky_inverse(self, upper=False)", [](Array factor, bool upper) {
    check_info(info_of(diagonal_of(factor) == 0), "linalg.inv");
    return cholesky_solve(identity_for(factor), factor, upper);
  });
  ops.define("linalg_matrix_power | matrix_power (self, n)", [](Array a, int64_t n) { return matrix_power(a, n); });
}

void define_determinants(Operators& ops) {
  ops.define("linalg_det | _linalg_det (A)", [](Array a) { return Lu(a).determinant(); });
  ops.define("det(self)", [](Array a) { return Lu(a).determinant(); });
  ops.define("linalg_slogdet | _linalg_slogdet (A)", [](Array a) { return Lu(a).sign_and_logarithm(); });
  ops.define("slogdet(self)", [](Array a) { return Lu(a).sign_and_logarithm(); });
  ops.define("logdet(self)", [](Array a) {
    const Arrays parts = Lu(a).sign_and_logarithm();
    return where(parts[0] < 0, kNan, parts[1]);
  });
}

void define_spectra(Operators& ops) {
  using Text = const std::string&;
  const auto with_transposed_v = [](Array a, bool full) {
    const Arrays parts = svd(a, full);
    return Arrays{parts[0], parts[1], parts[2].transpose()};
  };
  ops.define("linalg_eigh(self, UPLO='L')", [](Array a, Text triangle) { return eigh(a, triangle); });
  ops.define("linalg_eigvalsh(self, UPLO='L')", [](Array a, Text triangle) { return eigh(a, triangle)[0]; });
  ops.define("_linalg_eigh(A, UPLO='L', compute_v=True)", [](Array a, Text triangle, bool gives_vectors) {
    return gives_vectors ? eigh(a, triangle) : Arrays{eigh(a, triangle)[0]};
  });
  ops.define("linalg_svd(A, full_matrices=True, driver=None)",
             [=](Array a, bool full, Ignored) { return with_transposed_v(a, full); });
  ops.define("_linalg_svd(A, full_matrices=False, compute_uv=True, driver=None)",
             [=](Array a, bool full, bool gives_vectors, Ignored) {
               return gives_vectors ? Item(with_transposed_v(a, full)) : Item(List{{}, singular_values(a).value()});
             });
  ops.define("linalg_svdvals(A, driver=None)", [](Array a, Ignored) { return singular_values(a); });
  ops.define("svd(self, some=True, compute_uv=True)", [](Array a, bool is_reduced, bool gives_vectors) {
    const Arrays parts = svd(a, !is_reduced || !gives_vectors);
    return gives_vectors ? parts : Arrays{parts[0].filled(0), parts[1], parts[2].filled(0)};
  });

  const auto with_tolerances = [](auto function) {
    return [=](Array a, const Tolerance& absolute, const Tolerance& relative, bool is_symmetric) {
      return function(a, absolute, relative, is_symmetric);
    };
  };
  ops.define("linalg_pinv.atol_rtol_float | linalg_pinv.atol_rtol_tensor (self, atol=None, rtol=None, hermitian=False)",
             with_tolerances(pseudoinverse));
  ops.define("linalg_pinv | linalg_pinv.rcond_tensor (self, rcond, hermitian=False)",
             [](Array a, Operand relative, bool is_symmetric) { return pseudoinverse(a, {}, relative, is_symmetric); });
  ops.define("pinverse(self, rcond=1e-15)",
             [](Array a, Operand relative) { return pseudoinverse(a, {}, relative, false); });
  ops.define("linalg_matrix_rank.atol_rtol_float(self, atol=None, rtol=None, hermitian=False)",
             with_tolerances(rank_of));
  ops.define("linalg_matrix_rank.atol_rtol_tensor(input, atol=None, rtol=None, hermitian=False)",
             with_tolerances(rank_of));
}

}  // namespace

Array singular_values(Array matrices) { return svd(matrices, false)[1]; }

void define_linalg(Operators& ops) {
  define_solvers(ops);
  define_determinants(ops);
  define_spectra(ops);
  ops.define("linalg_cholesky(self, upper=False)", [](Array a, bool upper) { return cholesky(a, upper, true)[0]; });
  ops.define("linalg_cholesky_ex(self, upper=False, check_errors=False)",
             [](Array a, bool upper, bool checks) { return cholesky(a, upper, checks); });
  ops.define("linalg_qr(A, mode='reduced')", [](Array a, const std::string& mode) {
    const Arrays parts = factorize({kQr, mode == "complete"}, a);
    return mode == "r" ? Arrays{a.flatten().slice(0, 0, 0), parts[1]} : parts;
  });
}

}  // namespace lowbeam::aten
