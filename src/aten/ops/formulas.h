// Floating-point functions that several operator families share.
#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

Array is_infinite(Array x);
Array sign(Array x);
/// True for -0.0 too, but false for every NaN.
Array sign_bit(Array x);
Array copy_sign(Array magnitude, Array sign);
Array atan2(Array y, Array x);
Array hypot(Array x, Array y);
Array log_add_exp(Array x, Array y);
Array log_sigmoid(Array x);
/// x * log(y), but 0 where x is 0 and y is not NaN.
Array x_log_y(Array x, Array y);
/// Keeps the reduced axes, with size 1.
Array vector_norm(Array x, double order, const Axes& axes);
Array log_softmax(Array x, const Axes& axes);

}  // namespace lowbeam::aten
