#include "base/text.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {

std::string trace_of(std::span<const KernelTiming> profile) {
  std::vector<JsonText> events;
  int64_t nanoseconds = 0;
  const auto add = [&](const char* phase, std::string_view name, const JsonText& details = JsonText::object()) {
    JsonText& event = events.emplace_back(JsonText::object());
    event.set("ph", phase).set("name", name).set("pid", 1).set("tid", 1);
    event.set("ts", static_cast<double>(nanoseconds) / 1000).set("args", details);
  };
  /// The paths of the modules that have begun, the outermost first.
  std::vector<std::string> open;
  const auto move_to = [&](const std::string& module) {
    for (; !open.empty() && !(module + ".").starts_with(open.back() + "."); open.pop_back()) add("E", open.back());
    for (size_t end = open.empty() ? 0 : open.back().size(); end < module.size();) {
      end = module.find('.', end + 1);
      add("B", open.emplace_back(module.substr(0, end)));
    }
  };
  for (const KernelTiming& kernel : profile) {
    move_to(kernel.origin.module);
    add("B", kernel.kernel,
        origin_json(kernel.origin)
            .set("result", std::string(name_of(kernel.dtype)) + bracketed(kernel.shape))
            .set("flops", static_cast<int64_t>(kernel.flops)));
    nanoseconds += static_cast<int64_t>(kernel.seconds * 1e9);
    add("E", kernel.kernel);
  }
  move_to("");
  return JsonText::object().set("traceEvents", JsonText::array(events)).str() + "\n";
}

}  // namespace lowbeam::inspect
