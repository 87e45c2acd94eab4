#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// `torch.diagonal`: removes the two axes, and appends the diagonal as the last axis.
Array diagonal(Array x, int64_t offset, int64_t first_dim, int64_t second_dim);

}  // namespace lowbeam::aten
