#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/json_text.h"
#include "ir/obstacles.h"
#include "model/costs.h"
#include "model/dry_run.h"
#include "tools/inspect/contract.h"

namespace lowbeam::inspect {

using formats::JsonText;

/// A dry run: what a target would make of a model. It reads no weight.
struct Inspection {
  struct Input {
    std::string name;
    ir::Type type;
    /// Nothing reads its elements, though its shape may still set a size.
    bool is_unused;
  };

  std::string target;
  std::vector<ir::Obstacle> obstacles{};

  /// As imported; with obstacles, as far as it could be, if at all.
  std::optional<ir::Graph> graph{};
  std::vector<Input> inputs{};
  /// Empty if the import met obstacles, as are the costs.
  std::vector<ir::Value> outputs{};
  Contract contract{};
  std::optional<Costs> costs{};
  std::optional<ir::Graph> optimized{};
  std::vector<passes::Layer> layers{};
  /// The largest first.
  std::vector<ir::Weight> weights{};

  /// `target` is as for `target_named`.
  static Inspection of(const Model& model, std::string_view target);
  static Inspection of(const ir::Obstructed& failed_import, std::string_view target);

  /// "max(a, b)" if there are several.
  std::string peak_bytes() const;

  std::string text() const;
  JsonText json() const;
  /// One page that needs nothing else. It shows the times of a `profile`, if there is one.
  std::string html(std::string_view title, std::span<const KernelTiming> profile = {}) const;
};

/// An object with the members "operator", "module" and "line".
JsonText origin_json(const ir::Origin& origin);

/// One call in the Trace Event format, which Perfetto opens: the kernels, under the modules that they came from.
std::string trace_of(std::span<const KernelTiming> profile);

}  // namespace lowbeam::inspect
