#include "aten/input_order.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/json.h"

namespace lowbeam::aten {
namespace {

using formats::Json;
using Names = std::vector<std::string>;

/// Hands out a calling convention's leaves, as the pytree spec of the arguments is walked.
class Leaves {
 public:
  explicit Leaves(Json inputs) : leaves_(inputs.items()) {}

  /// The inputs below one node of the spec.
  Names below(Json spec) {
    if (spec["type"].is_null()) {
      if (next_ == leaves_.size()) fail("the structure of the model's arguments does not match its graph");
      const Json leaf = leaves_[next_++];
      return leaf["kind"].string() == "constant" ? Names() : Names{leaf["name"].string()};
    }
    const std::string type = spec["type"].string();
    const bool is_sequence = type == "builtins.tuple" || type == "builtins.list" || type == "collections.namedtuple";
    Names names;
    for (const Json child : spec["children_spec"].items()) {
      const Names more = below(child);
      is_ordered &= is_sequence || names.empty() || more.empty();
      names.insert(names.end(), more.begin(), more.end());
    }
    return names;
  }

  bool is_ordered = true;

 private:
  std::vector<Json> leaves_;
  size_t next_ = 0;
};

}  // namespace

std::optional<Names> inputs_by_position(const std::string& calling_convention) {
  const formats::JsonDocument convention(calling_convention, "the calling convention");
  const formats::JsonDocument spec(convention.root()["input_spec"].string(), "the structure of the arguments");
  const std::vector<Json> version_and_root = spec.root().items();
  const std::vector<Json> parts =
      version_and_root.empty() ? version_and_root : version_and_root.back()["children_spec"].items();
  if (parts.size() != 2) return std::nullopt;

  Leaves leaves(convention.root()["inputs"]);
  Names names = leaves.below(parts[0]);
  const formats::JsonDocument keywords(parts[1]["context"].string(), "the names of the keyword arguments");
  const std::vector<Json> keys = keywords.root().items();
  const std::vector<Json> values = parts[1]["children_spec"].items();
  std::map<std::string, Names> by_keyword;
  for (size_t i = 0; i < std::min(keys.size(), values.size()); ++i) {
    if (const Names inputs = leaves.below(values[i]); !inputs.empty()) by_keyword[keys[i].string()] = inputs;
  }
  const auto take = [&](const std::string& keyword) {
    if (const auto taken = by_keyword.extract(keyword))
      names.insert(names.end(), taken.mapped().begin(), taken.mapped().end());
  };
  for (const Json parameter : convention.root()["signature"].items()) take(parameter.string());
  if (by_keyword.size() == 1) take(std::string(by_keyword.begin()->first));
  return by_keyword.empty() && leaves.is_ordered ? std::optional(names) : std::nullopt;
}

}  // namespace lowbeam::aten
