#include "base/text.h"
#include "tools/inspect/inspection.h"

namespace lowbeam::inspect {

std::string trace_of(std::span<const KernelTiming> profile) {
  std::vector<std::string> events;
  int64_t nanoseconds = 0;
  const auto add = [&](char phase, std::string_view name, const std::string& details) {
    events.push_back(fmt::format(R"({{"ph":"{}","name":{},"pid":1,"tid":1,"ts":{}.{:03},"args":{{{}}}}})", phase,
                                 json_string(name), nanoseconds / 1000, nanoseconds % 1000, details));
  };
  /// The paths of the modules that have begun, the outermost first.
  std::vector<std::string> open;
  const auto move_to = [&](const std::string& module) {
    for (; !open.empty() && !(module + ".").starts_with(open.back() + "."); open.pop_back()) add('E', open.back(), "");
    for (size_t end = open.empty() ? 0 : open.back().size(); end < module.size();) {
      end = module.find('.', end + 1);
      add('B', open.emplace_back(module.substr(0, end)), "");
    }
  };
  for (const KernelTiming& kernel : profile) {
    move_to(kernel.origin.module);
    add('B', kernel.kernel,
        fmt::format(R"({},"result":"{}{}","flops":{})", json_members(kernel.origin), name_of(kernel.dtype),
                    bracketed(kernel.shape), static_cast<int64_t>(kernel.flops)));
    nanoseconds += static_cast<int64_t>(kernel.seconds * 1e9);
    add('E', kernel.kernel, "");
  }
  move_to("");
  return "{\"traceEvents\":[\n" + join(events, std::identity(), ",\n") + "\n]}\n";
}

}  // namespace lowbeam::inspect
