#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/device.h"
#include "model/model.h"
#include "passes/pipeline.h"

namespace lowbeam::check {

/// Takes all of a graph's inputs, state too, and gives all of its outputs. It changes no input.
using Runner = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

/// What is being checked.
struct BackendUnderTest {
  std::string name;
  /// Those that `build` runs.
  std::vector<passes::Pass> passes;
  std::function<Runner(const Model&)> build;

  static BackendUnderTest engine(const Device& device, const Model& model);
  /// For "onnx" or "linalg". `consume` writes the file and opens it. It meets no bfloat16 input or output.
  static BackendUnderTest file(const std::string& target, const Model& model,
                               const std::function<Runner(const Model&)>& consume);
};

}  // namespace lowbeam::check
