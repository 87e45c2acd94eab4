#pragma once

#include "model/model.h"

namespace lowbeam::testing {

inline constexpr int64_t kTinyVocabulary = 50;

/// Two layers of attention, one with a window, and random weights. Its table has positions up to 255.
Model tiny_decoder();

}  // namespace lowbeam::testing
