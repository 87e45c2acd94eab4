#include "model/device.h"

#include <cctype>
#include <charconv>
#include <cmath>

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

int64_t bytes_named(std::string_view text) {
  double amount = 0;
  const std::from_chars_result read = std::from_chars(text.begin(), text.end(), amount);
  std::string unit;
  for (const char letter : std::string_view(read.ptr, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit.back() == 'i';
  if (is_binary) unit.pop_back();
  const size_t power = std::string_view(" kmgt").find(unit);
  const double bytes = amount * std::pow(is_binary ? 1024 : 1000, power);
  constexpr double kMost = 1e18;
  if (unit.size() <= 1 && power != std::string_view::npos && bytes >= 1 && bytes <= kMost) return std::llround(bytes);
  fail("a memory limit is a positive number of bytes, or one with a unit, such as '4GB' or '512MiB'; not {}",
       in_quotes(text));
}

}  // namespace lowbeam
