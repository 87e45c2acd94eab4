#include "aten/origin.h"

namespace lowbeam::aten {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view after_last(std::string_view text, std::string_view characters) {
  return text.substr(text.find_last_of(characters) + 1);
}

/// The stack is `key,path,class` for each module, joined by semicolons.
std::string innermost_module(std::string_view stack) {
  const std::string_view entry = after_last(stack, ";");
  const size_t first = entry.find(',');
  const size_t last = entry.rfind(',');
  return first == last ? "" : std::string(entry.substr(first + 1, last - first - 1));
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
