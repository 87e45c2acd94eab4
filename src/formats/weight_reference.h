// How an engine file stands for a weight that stays in a checkpoint.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/tensor.h"

namespace lowbeam::formats {

struct WeightReference {
  /// A safetensors file. If it is in or below the engine file's folder, the path is relative to that.
  std::string file;
  std::string tensor;
  /// Of the tensor's type and both its ends, which tells one checkpoint from another without reading either.
  std::string fingerprint;
};

/// Makes and follows the references of one engine file.
class Referrer {
 public:
  explicit Referrer(const std::string& engine_path);

  /// Nothing unless the weight is a whole tensor of a mapped safetensors file that still holds it.
  std::optional<WeightReference> refer_to(const Tensor& weight);
  /// A view of the mapped file. Throws if that is gone or has changed.
  Tensor follow(const WeightReference& reference);

 private:
  struct Checkpoint {
    std::map<std::string, Tensor> tensors;
    std::map<int64_t, std::string> names_by_offset;
  };

  const Checkpoint& open(const std::string& path);

  std::string engine_;
  std::map<std::string, Checkpoint> checkpoints_;
};

}  // namespace lowbeam::formats
