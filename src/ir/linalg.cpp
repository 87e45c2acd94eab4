#include "ir/linalg.h"

#include "ir/indexing.h"
#include "ir/iteration.h"

namespace lowbeam::ir {
namespace {

using Step = std::function<Arrays(const Arrays&, Array)>;

Arrays for_each_below(Expr count, const Arrays& initial, const Step& step) {
  return iterate(initial.front().sibling(initial.front().builder().size_value(count)), initial, step);
}

/// Row or column `index` of each matrix. The axis is kept.
Array line_at(Array matrices, int axis, Array index) { return take(matrices, axis, index.unsqueeze(0)); }

/// The greatest magnitude along these axes, or 1 if that is 0. Squares of the quotients by it cannot overflow.
Array scale_along(Array x, const Axes& axes) {
  const Array greatest = abs(x).max(axes);
  return where(greatest > 0, greatest, 1);
}

/// Gaussian elimination with partial pivoting.
Arrays lu(Array matrices) {
  const Array row = matrices.positions(-2);
  const Array column = matrices.positions(-1);
  const Array order = row.broadcast(with_size(matrices.shape(), matrices.rank() - 1, 1));
  const Arrays last = for_each_below(matrices.size(-1), {matrices, order}, [&](const Arrays& state, Array k) {
    const Array candidates = where(row >= k, abs(line_at(state[0], -1, k)), -1);
    const Array best = where((row >= k) & ~(candidates < candidates.max({-2})), row, matrices.size(-2) - 1).min({-2});
    const Array source = where(row == k, best, where(row == best, k, row));
    const Array swapped = take_along(state[0], -2, source.broadcast(matrices.shape()));
    const Array pivot_row = line_at(swapped, -2, k);
    const Array pivot = line_at(pivot_row, -1, k);
    const Array multipliers = line_at(swapped, -1, k) / where(pivot == 0, 1, pivot);
    const Array reduced = where(column == k, multipliers, swapped - multipliers * pivot_row);
    return Arrays{where((row > k) & (column >= k), reduced, swapped), take_along(state[1], -2, source)};
  });
  return {last[0], last[1].cast(matrices.dtype())};
}

Array cholesky(Array matrices) {
  const Array row = matrices.positions(-2);
  const Array column = matrices.positions(-1);
  const Array done = for_each_below(matrices.size(-1), {matrices}, [&](const Arrays& state, Array k) {
    const Array given = line_at(state[0], -1, k);
    const Array pivot = line_at(given, -2, k);
    const Array factor = given / sqrt(where(pivot > 0, pivot, kNan));
    return Arrays{where(column == k, factor, where(column > k, state[0] - factor * factor.transpose(), state[0]))};
  })[0];
  return where(column <= row, done, 0);
}

/// The first loop leaves each Householder vector in a column of its own. The second applies them, the last first.
Arrays qr(Array matrices, Expr q_columns) {
  const Expr steps = sym::min(matrices.size(-2), matrices.size(-1));
  const Array row = matrices.positions(-2);
  const Array column = matrices.positions(-1);
  const auto reflected = [](Array x, Array normal) { return x - normal * (normal * x).sum({-2}); };
  const Arrays reduced = for_each_below(steps, {matrices, matrices.filled(0)}, [&](const Arrays& state, Array k) {
    const Array given = where(row >= k, line_at(state[0], -1, k), 0);
    const Array x = given / scale_along(given, {-2});
    const Array head = line_at(x, -2, k);
    const Array length = sqrt((x * x).sum({-2}));
    const Array moved = where(row == k, head + where(head < 0, -length, length), x);
    const Array is_reduced = where(row > k, abs(x), 0).sum({-2}) == 0;
    const Array normal = where(is_reduced, 0, moved / sqrt(length * (length + abs(head))));
    return Arrays{where(column >= k, reflected(state[0], normal), state[0]), where(column == k, normal, state[1])};
  });
  const Array start = identity_like(matrices, matrices.size(-2), q_columns);
  const Array q = for_each_below(steps, {start}, [&](const Arrays& state, Array k) {
    return Arrays{reflected(state[0], line_at(reduced[1], -1, (steps - 1) - k))};
  })[0];
  return {q, where(row <= column, reduced[0], 0).slice(-2, 0, q_columns)};
}

/// One-sided Jacobi: returns the orthogonal V for which the columns of `square` V are orthogonal. In round r each
/// column j turns with column r - j, so N rounds meet every pair. The elements must not be far above 1.
Array orthogonalizer(Array square) {
  constexpr int kMaxSweeps = 60;
  const double epsilon = square.dtype() == DType::kF64 ? 0x1p-52 : 0x1p-23;
  const Expr size = square.size(-1);
  const Array own = arange(square.builder(), size);
  const Array zero = own.sibling(own.builder().constant({DType::kI64, 0}));
  const Array both = concat({square, identity_like(square, size, size)}, -2);
  const Arrays last = iterate_while({zero < size, zero, zero, both}, [&](const Arrays& state) {
    const Array round = state[1];
    const Array partner = (round + size - own) % size;
    const Array others = take(state[3], -1, partner);
    const auto dot = [&](Array x, Array y) { return (x * y).slice(-2, 0, size).sum({-2}); };
    const Array own_square = dot(state[3], state[3]);
    const Array other_square = take(own_square, -1, partner);
    const Array shared = dot(state[3], others);
    const Array is_skew = (partner != own) & (abs(shared) > epsilon * sqrt(own_square) * sqrt(other_square)) &
                          (abs(shared) > epsilon * epsilon * epsilon);
    const Array ratio = (other_square - own_square) / (2 * shared);
    const Array slope = 1 / (abs(ratio) + sqrt(1 + ratio * ratio));
    const Array tangent = where(is_skew, where(where(ratio == 0, own<partner, ratio> 0), slope, -slope), 0);
    const Array quiet_rounds = where(any(abs(tangent) > epsilon), 0, state[2] + 1);
    return Arrays{(quiet_rounds < size) & (round < kMaxSweeps * size), round + 1, quiet_rounds,
                  (state[3] - tangent * others) * rsqrt(1 + tangent * tangent)};
  });
  return last[3].slice(-2, size, size);
}

Array with_columns(Array matrices, Array order) {
  return take_along(matrices, -1, order.unsqueeze(-2).broadcast(matrices.shape()));
}

/// A shift makes the matrix positive definite, and its singular vectors are then the eigenvectors.
Arrays eigh(Array matrices) {
  const Array scaled = matrices / scale_along(matrices, {-2, -1});
  const Array shift = 1.5 * abs(scaled).sum({-1}).max({-2});
  const Array vectors = orthogonalizer(scaled + shift * identity_like(scaled, scaled.size(-1), scaled.size(-1)));
  const Array values = (vectors * matmul(matrices, vectors)).sum({-2}).squeeze({-2});
  const Array order = values.argsort(-1);
  return {take_along(values, -1, order), with_columns(vectors, order)};
}

/// Two QR factorizations leave a square core. A third completes the core's left vectors where it is singular.
Arrays svd(Array matrices, bool full) {
  const Expr size = sym::min(matrices.size(-2), matrices.size(-1));
  const Array scale = scale_along(matrices, {-2, -1});
  const Arrays left = qr(matrices / scale, full ? matrices.size(-2) : size);
  const Arrays right = qr(left[1].slice(-2, 0, size).transpose(), full ? matrices.size(-1) : size);
  const Array core = right[1].slice(-2, 0, size).transpose();
  const Array unsorted = orthogonalizer(core);
  const Array stretched = matmul(core, unsorted);
  const Array lengths = sqrt((stretched * stretched).sum({-2})).squeeze({-2});
  const Array order = lengths.argsort(-1, /*descending=*/true);
  const Arrays basis = qr(with_columns(stretched, order), size);
  const auto turned = [&](Array q, Array turn) {
    return concat({matmul(q.slice(-1, 0, size), turn), q.slice(-1, size, q.size(-1) - size)}, -1);
  };
  return {turned(left[0], where(diagonal_of(basis[1]).unsqueeze(-2) < 0, -basis[0], basis[0])),
          take_along(lengths, -1, order) * scale.squeeze({-1}), turned(right[0], with_columns(unsorted, order))};
}

Arrays factors_by_loops(const Factorize& op, Array matrices) {
  switch (op.kind) {
    case FactorKind::kLu: return lu(matrices);
    case FactorKind::kCholesky: return {cholesky(matrices)};
    case FactorKind::kQr: return qr(matrices, op.factor_shapes(matrices.size(-2), matrices.size(-1))[0][1]);
    case FactorKind::kEigh: return eigh(matrices);
    case FactorKind::kSvd: break;
  }
  return svd(matrices, op.full);
}

}  // namespace

std::vector<Shape> Factorize::factor_shapes(Expr rows, Expr columns) const {
  const Expr smaller = sym::min(rows, columns);
  const Expr left = full ? rows : smaller;
  switch (kind) {
    case FactorKind::kLu: return {{rows, rows}, {rows}};
    case FactorKind::kCholesky: return {{rows, rows}};
    case FactorKind::kQr: return {{rows, left}, {left, columns}};
    case FactorKind::kEigh: return {{rows}, {rows, rows}};
    case FactorKind::kSvd: break;
  }
  return {{rows, left}, {smaller}, {columns, full ? columns : smaller}};
}

Arrays factorize(const Factorize& op, Array matrices) {
  const Array packed = matrices.sibling(matrices.builder().emit(op, {matrices}));
  Arrays factors;
  Expr start = 0;
  for (const Shape& shape : op.factor_shapes(matrices.size(-2), matrices.size(-1))) {
    factors.push_back(packed.slice(-1, start, sym::product(shape)).regroup(-1, 1, shape));
    start = start + sym::product(shape);
  }
  return factors;
}

Array solve_triangular(const SolveTriangular& op, Array matrices, Array right_sides) {
  const Shape batch = broadcast_shape(leading(matrices.shape(), 2), leading(right_sides.shape(), 2));
  const Expr size = matrices.size(-1);
  return matrices.sibling(
      matrices.builder().emit(op, {matrices.broadcast(joined(batch, {size, size})),
                                   right_sides.broadcast(joined(batch, {size, right_sides.size(-1)}))}));
}

Array diagonal_of(Array matrices) {
  const Array positions = arange(matrices.builder(), sym::min(matrices.size(-2), matrices.size(-1)));
  return take(matrices.merge(-2, 2), -1, positions * (matrices.size(-1) + 1));
}

Array identity_like(Array like, Expr rows, Expr columns) {
  const Array is_diagonal = arange(like.builder(), rows).unsqueeze(1) == arange(like.builder(), columns);
  return is_diagonal.cast(like.dtype()).broadcast(joined(leading(like.shape(), 2), {rows, columns}));
}

Array define(const Factorize& op, const Arrays& in) {
  const int batch_axes = in[0].rank() - 2;
  Arrays factors = factors_by_loops(op, in[0]);
  for (Array& factor : factors) factor = factor.merge(batch_axes, factor.rank() - batch_axes);
  return concat(factors, -1);
}

// Each step finishes one row, and takes its multiples from the rows that are still to come.
Array define(const SolveTriangular& op, const Arrays& in) {
  const Expr size = in[0].size(-1);
  const Array row = in[0].positions(-2);
  return for_each_below(size, {in[1]}, [&](const Arrays& state, Array step) {
    const Array k = op.upper ? (size - 1) - step : step;
    const Array coefficients = line_at(in[0], -1, k);
    const Array solved =
        op.unit_diagonal ? line_at(state[0], -2, k) : line_at(state[0], -2, k) / line_at(coefficients, -2, k);
    return Arrays{
        where(row == k, solved, where(op.upper ? row < k : row > k, state[0] - coefficients * solved, state[0]))};
  })[0];
}

}  // namespace lowbeam::ir
