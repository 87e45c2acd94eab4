#include "aten/output_names.h"

#include <algorithm>

#include "base/error.h"
#include "formats/json.h"

namespace lowbeam::aten {
namespace {

using formats::Json;

/// Where a call changes objects among its arguments, the Python package puts the result and those changes side by side.
constexpr std::string_view kResultKey = "__result__";
constexpr std::string_view kChangesKey = "__changes__";

std::vector<std::string> strings_in(Json list) {
  std::vector<std::string> strings;
  for (const Json item : list.items()) strings.push_back(item.string());
  return strings;
}

/// The names of the children of a node of a pytree spec, or none. A mapping or a Hugging Face output has a list of keys
/// as its context, and a dataclass has that list in another.
std::vector<std::string> keys_of(Json spec) {
  try {
    if (!spec["fields"].is_null()) return strings_in(spec["fields"]);
    const formats::JsonDocument context(spec["context"].string(), "a context");
    const std::vector<Json> items = context.root().items();
    return strings_in(items.empty() || items[0].is_string() ? context.root() : items[0]);
  } catch (const Error&) {
    return {};  // each registered class chooses what its context holds
  }
}

/// Appends one path for each leaf below the node.
void append_paths(Json spec, const std::string& path, bool has_key, std::vector<std::string>& paths) {
  if (spec["type"].is_null()) return paths.push_back(has_key && !path.starts_with(kChangesKey) ? path : "");
  const std::vector<Json> children = spec["children_spec"].items();
  const std::vector<std::string> keys = keys_of(spec);
  const bool has_keys = keys.size() == children.size();
  for (size_t i = 0; i < children.size(); ++i) {
    const std::string step = has_keys ? keys[i] : std::to_string(i);
    if (step == kResultKey) {
      append_paths(children[i], path, has_key, paths);
    } else {
      append_paths(children[i], path.empty() ? step : fmt::format("{}.{}", path, step), has_key || has_keys, paths);
    }
  }
}

}  // namespace

std::vector<std::string> output_paths(const std::string& calling_convention) {
  const formats::JsonDocument convention(calling_convention, "the calling convention");
  const formats::JsonDocument spec(convention.root()["output_spec"].string(), "the structure of the result");
  const std::vector<Json> version_and_root = spec.root().items();
  std::vector<std::string> of_leaves;
  if (!version_and_root.empty()) append_paths(version_and_root.back(), "", false, of_leaves);

  const std::vector<Json> leaves = convention.root()["outputs"].items();
  if (leaves.size() != of_leaves.size()) fail("the structure of the model's result does not match its graph");
  std::vector<std::string> paths;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i]["kind"].string() != "constant") paths.push_back(of_leaves[i]);
  }
  return paths;
}

}  // namespace lowbeam::aten
