#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The two axes go, and the diagonal becomes the last.
Array diagonal(Array x, int64_t offset, int64_t first_dim, int64_t second_dim);

}  // namespace lowbeam::aten
