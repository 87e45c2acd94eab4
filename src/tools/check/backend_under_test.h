#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/compile.h"
#include "passes/pipeline.h"

namespace lowbeam::check {

/// Takes all of a graph's inputs, state too, and returns all of its outputs. It changes no input.
using Runner = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// An engine, or a file's consumer, that is to be checked.
struct BackendUnderTest {
  std::string name;
  /// The passes that `build` runs.
  std::vector<passes::Pass> passes;
  /// Takes the compiled model, or any part of it.
  std::function<Runner(const Model&)> build;

  static BackendUnderTest engine(const Compilation& compiled);
  /// `consume` writes the file, and opens it in its runtime. It is given no bfloat16 input or output.
  static BackendUnderTest file(const Compilation& compiled, const std::function<Runner(const Compilation&)>& consume);
};

}  // namespace lowbeam::check
