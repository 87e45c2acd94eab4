#pragma once

#include <string>

#include "aten/item.h"

namespace lowbeam::aten {

/// `F.pad` along one axis, in a mode other than "constant". A negative amount crops.
Array pad_with_mode(Array x, int axis, Expr before, Expr after, const std::string& mode);

}  // namespace lowbeam::aten
