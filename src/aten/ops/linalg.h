#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// In descending order, along the last axis.
Array singular_values(Array matrices);

}  // namespace lowbeam::aten
