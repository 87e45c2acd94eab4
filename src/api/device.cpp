#include "api/device.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam {

std::optional<int> gpu_named(std::string_view name) {
  if (name == "cpu") return std::nullopt;
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int index = -1;
    const std::from_chars_result read = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (read.ptr == name.end() && index >= 0) return index;
  }
  fail("there is no engine for the device {}; use 'cpu', 'cuda' or 'cuda:N'", in_quotes(name));
}

std::string name_of_device(std::optional<int> gpu) { return gpu ? fmt::format("cuda:{}", *gpu) : "cpu"; }

}  // namespace lowbeam
