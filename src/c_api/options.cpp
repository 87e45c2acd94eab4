#include "c_api/options.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace lowbeam::c_api {
namespace {

/// A caller that was compiled against an earlier header has fewer fields, and one against a later header more.
lowbeam_options complete(const lowbeam_options* given) {
  lowbeam_options options{};
  if (given == nullptr) return options;
  constexpr size_t kLargest = 4096;
  if (given->size < sizeof(given->size) || given->size > kLargest) {
    fail("the options have the size {}; set it to sizeof(lowbeam_options)", given->size);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->size);
  if (bytes.find_first_not_of('\0', sizeof(options)) != std::string_view::npos) {
    fail("an option is set that lowbeam {} does not have; upgrade the library", LOWBEAM_VERSION);
  }
  std::memcpy(&options, given, std::min(bytes.size(), sizeof(options)));
  return options;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> split_settings(const char* const* settings) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (; settings != nullptr && *settings != nullptr; ++settings) {
    const std::string_view text = *settings;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) fail("a setting has the form NAME=VALUE, unlike {}", in_quotes(text));
    pairs.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }
  return pairs;
}

CompileOptions compile_options(const lowbeam_options* passed) {
  const lowbeam_options given = complete(passed);
  CompileOptions options{.partial_weights = given.partial_weights != 0,
                         .tf32 = given.allows_tf32 != 0,
                         .keep_example = given.keep_example != 0};
  if (given.device != nullptr) options.set("device", given.device);
  if (given.weights != nullptr) options.set("weights", given.weights);
  if (given.memory_limit != 0) options.set("memory_limit", std::to_string(given.memory_limit));
  if (given.threads != 0) options.set("threads", std::to_string(given.threads));
  for (const auto& [name, value] : split_settings(given.settings)) options.set(name, value);
  return options;
}

}  // namespace lowbeam::c_api
