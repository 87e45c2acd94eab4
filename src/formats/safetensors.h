#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "base/tensor.h"

namespace lowbeam::formats {

using Metadata = std::map<std::string, std::string, std::less<>>;

struct Safetensors {
  /// Views of the file.
  std::vector<NamedTensor> tensors;
  Metadata metadata;
};

Safetensors read_safetensors(const Bytes& file);

/// A tensor that is only computed when it is about to be written, so that a model is never in memory twice.
struct PendingTensor {
  std::string name;
  DType dtype;
  Extents shape;
  std::function<Tensor()> make;
  bool is_complex = false;

  static PendingTensor of(const NamedTensor& ready);
};

/// `metadata` is called before and after the tensors are written. Its values may change in between, but not in length.
void write_safetensors(OutputFile& file, std::vector<PendingTensor> tensors,
                       const std::function<Metadata()>& metadata = nullptr);

}  // namespace lowbeam::formats
