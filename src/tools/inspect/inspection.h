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

  struct Output {
    std::string name;
    ir::Type type;
  };

  std::string target;
  std::vector<ir::Obstacle> obstacles{};
  CompileOptions options{};

  /// The graph before the passes. If the import met obstacles, it is the part that could be imported, if any.
  std::optional<ir::Graph> graph{};
  std::vector<Input> inputs{};
  /// Empty if the import met obstacles, as are the costs.
  std::vector<Output> outputs{};
  Contract contract{};
  std::optional<Costs> costs{};
  std::optional<ir::Graph> optimized{};
  std::vector<passes::Layer> layers{};
  /// The largest first.
  std::vector<ir::Weight> weights{};

  static Inspection of(const Compilation& compiled);
  static Inspection of(const ir::Obstructed& failed_import, const CompileOptions& options);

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
