#include "aten/origin.h"

#include <algorithm>

namespace lowbeam::aten {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view after_last(std::string_view text, std::string_view characters) {
  return text.substr(text.find_last_of(characters) + 1);
}

/// The stack has `key,path,class` for each module, joined by semicolons. A path may itself contain commas and
/// semicolons, and the key then repeats them. A class contains neither, and always has a dot.
std::string innermost_module(std::string_view stack) {
  for (size_t end = stack.find(';'); end != kNowhere; end = stack.find(';', end + 1)) {
    const std::string_view entry = stack.substr(0, end);
    const std::string_view name = after_last(entry, ",");
    if (std::ranges::count(entry, ',') < 2 || name.find('.') == kNowhere || name.find(';') != kNowhere) continue;
    stack.remove_prefix(end + 1);
    end = 0;
  }
  const std::string_view key_and_path = stack.substr(0, stack.rfind(','));
  const auto commas = std::ranges::count(key_and_path, ',');
  size_t start = 0;
  for (auto skipped = commas % 2 == 1 ? commas / 2 + 1 : 1; skipped > 0; --skipped)
    start = key_and_path.find(',', start) + 1;
  return commas == 0 ? "" : std::string(key_and_path.substr(start));
}

/// Each frame starts `File "path", line 12, in forward`.
std::string innermost_line(std::string_view trace) {
  constexpr std::string_view kBeforePath = "File \"";
  constexpr std::string_view kBeforeNumber = "\", line ";
  std::string line;
  for (size_t start = trace.find(kBeforePath); start != kNowhere; start = trace.find(kBeforePath)) {
    trace.remove_prefix(start + kBeforePath.size());
    const size_t path_end = trace.find(kBeforeNumber);
    if (path_end == kNowhere) break;
    const std::string_view path = trace.substr(0, path_end);
    const std::string_view rest = trace.substr(path_end + kBeforeNumber.size());
    if (line.empty() || (path.find("/torch/") == kNowhere && path.find("\\torch\\") == kNowhere)) {
      line =
          std::string(after_last(path, "/\\")).append(":").append(rest.substr(0, rest.find_first_not_of("0123456789")));
    }
  }
  return line;
}

}  // namespace

ir::Origin origin_of(const formats::Call& call) {
  return {call.target, innermost_module(call.module_stack), innermost_line(call.stack_trace)};
}

}  // namespace lowbeam::aten
