// A complex tensor is a pair of real ones. An operator that only moves, adds or averages elements treats the two
// alike, so its rule for real numbers is applied to each.
#pragma once

#include "aten/operators.h"

namespace lowbeam::aten {

/// Whether it is, or holds, a complex tensor, number or dtype.
bool involves_complex(const Item& item);

/// Throws if the operator is not of that kind.
Item apply_to_each_part(const Operator& op, Site& site, const List& arguments);

}  // namespace lowbeam::aten
