// The table of targets: everything that a model can be compiled for.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/options.h"
#include "passes/lower/legalize.h"

namespace lowbeam {

struct Compilation;

/// One sentence for each way in which a written file is less precise than the model.
using PrecisionNotes = std::vector<std::string>;

struct Target {
  std::string_view name;
  TargetKinds kind;
  /// Empty unless it writes a file. Of the targets that share an extension, the first is the default.
  std::string_view extension;
  /// Which nodes it accepts, and how the others are lowered. Asking needs no device and no runtime.
  passes::Target (*legal_set)(const ir::Graph&, const CompileOptions&);
  PrecisionNotes (*write)(const Compilation&, const std::string& path) = nullptr;
};

std::span<const Target> target_table();

/// Throws at an unknown name, and lists the known ones.
const Target& target_named(std::string_view name);

/// The target that the options name. By default it is the engine for their device or, given the path of a file to
/// write, the one that its extension stands for. Throws unless the target is one of `kinds`, and takes every option
/// that is set.
const Target& choose_target(const CompileOptions& options, unsigned kinds = kAnyTarget);
const Target& choose_target_for_file(const CompileOptions& options, std::string_view path);

}  // namespace lowbeam
