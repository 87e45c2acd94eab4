#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowbeam::cli {

using Table = std::vector<std::vector<std::string>>;

/// Prints the title and, indented, the rows; nothing if there are none. `alignments` has '<' or '>' for each column.
void print_table(std::string_view title, const Table& rows, std::string_view alignments);

}  // namespace lowbeam::cli
