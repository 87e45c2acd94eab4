#pragma once

#include <string>

#include "aten/item.h"

namespace lowbeam::aten {

Array einsum(std::string equation, const Arrays& operands);

}  // namespace lowbeam::aten
