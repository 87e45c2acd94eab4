#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lowbeam::aten {

/// The names of a model's inputs, in the order in which `forward` takes them by position. Nothing if the model does not
/// record that: of keywords and the keys of a dict, a program knows only the order that its example happened to have.
std::optional<std::vector<std::string>> inputs_by_position(const std::string& calling_convention);

}  // namespace lowbeam::aten
