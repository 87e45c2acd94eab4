#include "base/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace lowbeam {

std::string format_table(std::string_view title, const Table& rows, std::string_view alignments) {
  if (rows.empty()) return "";
  std::vector<size_t> widths(alignments.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  std::string text = fmt::format("{}\n", title);
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line +=
          alignments[i] == '<' ? fmt::format("  {:<{}}", cell, widths[i]) : fmt::format("  {:>{}}", cell, widths[i]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace lowbeam
