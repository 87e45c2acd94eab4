#include "writers/common/decompositions.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::writers {

Decompositions::Decompositions(std::vector<std::string> names) : names_(std::move(names)) {
  constexpr auto kKnown =
      std::to_array<std::string_view>({"attention", "conv_transpose", "convolution", "deform_conv", "dft", "gelu",
                                       "grid_sample", "group_norm", "grouped_matmul", "layer_norm", "linear", "nms",
                                       "pool", "recurrent", "resize", "rms_norm", "roi_align", "roi_pool", "softmax"});
  for (const std::string& name : names_) {
    if (std::ranges::count(kKnown, name) != 0) continue;
    fail("{} cannot be decomposed; the choices are {}", in_quotes(name), join(kKnown, in_quotes));
  }
}

bool Decompositions::contains(ir::Value node) const {
  std::string_view name = ir::name_of(node.op());
  if (const auto* norm = node.as<ir::Norm>()) name = norm->centered ? "layer_norm" : "rms_norm";
  return std::ranges::count(names_, name) != 0;
}

}  // namespace lowbeam::writers
