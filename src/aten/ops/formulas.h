// Functions of floats that several families are written with.
#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

Array is_infinite(Array x);
Array sign(Array x);
/// True for -0.0 too. The sign of a NaN is not seen.
Array sign_bit(Array x);
Array copy_sign(Array magnitude, Array sign);
Array atan2(Array y, Array x);
Array hypot(Array x, Array y);
Array log_add_exp(Array x, Array y);
Array log_sigmoid(Array x);
/// x * log(y), but 0 where x is.
Array x_log_y(Array x, Array y);
/// The reduced axes stay.
Array vector_norm(Array x, double order, const Axes& axes);
Array log_softmax(Array x, const Axes& axes);

}  // namespace lowbeam::aten
