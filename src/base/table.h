#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowbeam {

using Table = std::vector<std::vector<std::string>>;

/// Formats the title and the indented rows. Empty if there are no rows. `alignments` has '<' or '>' for each column.
std::string format_table(std::string_view title, const Table& rows, std::string_view alignments);

}  // namespace lowbeam
