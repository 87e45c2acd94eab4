// A complex tensor is a pair of real tensors. An operator that only moves, adds or averages elements treats both parts
// alike, so it is imported by applying its rule for real numbers to each.
#pragma once

#include "aten/operators.h"

namespace lowbeam::aten {

/// Whether the item is or contains a complex tensor, number or dtype.
bool involves_complex(const Item& item);

/// Applies the rule to the real and imaginary parts separately. Throws if that is not valid for the operator.
Item apply_to_each_part(const Operator& op, Site& site, const List& arguments);

}  // namespace lowbeam::aten
