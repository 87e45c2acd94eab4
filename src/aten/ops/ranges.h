#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The row and column indices of the `count` elements of a matrix's lower or upper triangle, in row-major order.
Arrays triangle(Builder& b, Expr rows, Expr columns, Expr offset, bool is_lower, Expr count);

}  // namespace lowbeam::aten
