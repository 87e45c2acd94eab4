#pragma once

#include <string>
#include <vector>

namespace lowbeam::aten {

/// The model's own name for each graph output that is part of its result: the path of keys, fields and indices that
/// leads to it, such as "logits" or "hidden_states.2". An output that only indices lead to has an empty name.
std::vector<std::string> output_paths(const std::string& calling_convention);

}  // namespace lowbeam::aten
