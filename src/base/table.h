#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowbeam {

using Table = std::vector<std::vector<std::string>>;

/// The title and, indented, the rows; nothing if there are none. `alignments` has '<' or '>' for each column.
std::string format_table(std::string_view title, const Table& rows, std::string_view alignments);

}  // namespace lowbeam
