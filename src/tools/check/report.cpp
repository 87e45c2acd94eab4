#include "tools/check/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "base/table.h"
#include "base/text.h"

namespace lowbeam::check {

std::string Finding::str() const {
  Table rows = {{"operator", origin.op}, {"module", origin.module}, {"line", origin.line},
                {"sizes", sizes},        {"error", error},          {"remedy", remedy}};
  std::erase_if(rows, [](const std::vector<std::string>& row) { return row[1].empty(); });
  return format_table(stage == "overflow" ? "float16 overflows, or makes a NaN" : "At fault: " + stage, rows, "<<");
}

bool Report::passed() const {
  const auto count = [&](std::string_view outcome) { return std::ranges::count(trials, outcome, &Trial::outcome); };
  return findings.empty() && count("differs") == 0 && count("skipped") < std::ssize(trials);
}

std::string Report::str() const {
  Table rows;
  for (const auto& [sizes, outcome, detail] : trials) rows.push_back({sizes, outcome, detail});
  const std::string title =
      fmt::format("{}: {} against {}{}", passed() ? "Passed" : "Failed", target, reference,
                  loss ? fmt::format("; quantizing changes the result by {:.3g}%", 100 * loss->error) : "");
  return format_table(title, rows, "<<<") + join(findings, std::mem_fn(&Finding::str), "") + (loss ? loss->str() : "");
}

}  // namespace lowbeam::check
