// The option `sizes`, which gives dynamic sizes a value.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "model/model.h"
#include "sym/bindings.h"

namespace lowbeam {

/// Splits "NAME=NUMBER". Throws at any other text.
std::pair<std::string, int64_t> parse_size(const std::string& assignment);

/// The symbols of the graph's inputs that the assignments name, with their values. Throws at a name that the graph does
/// not have, and at a value outside its range.
sym::Bindings named_sizes(const ir::Graph& graph, const std::vector<std::string>& assignments);

/// Makes those sizes static, in the graph and in the example's shapes. An example of other shapes loses its values.
void fix_sizes(Model& model, const std::vector<std::string>& assignments);

}  // namespace lowbeam
