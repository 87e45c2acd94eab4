// Builds the composites in `ops/linalg.h`, and defines them as loops for the targets that have no library for them.
#pragma once

#include "ir/array.h"

namespace lowbeam::ir {

/// The factors of each matrix, as `FactorKind` lists them.
Arrays factorize(const Factorize& op, Array matrices);

/// The batch axes broadcast.
Array solve_triangular(const SolveTriangular& op, Array matrices, Array right_sides);

/// [..., M, N] -> [..., min(M, N)]
Array diagonal_of(Array matrices);

/// A stack of [rows, columns] identity matrices with the dtype and the batch axes of `like`.
Array identity_like(Array like, Expr rows, Expr columns);

Array define(const Factorize& op, const Arrays& in);
Array define(const SolveTriangular& op, const Arrays& in);

}  // namespace lowbeam::ir
