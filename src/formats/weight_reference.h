// How an engine file stands for a weight that stays in a checkpoint.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/input_files.h"
#include "base/tensor.h"

namespace lowbeam::formats {

struct WeightReference {
  /// A safetensors file. If it is in or below the engine file's folder, the path is relative to that.
  std::string file;
  std::string tensor;
  /// Of the tensor's type and both its ends, which tells one checkpoint from another without reading either.
  std::string fingerprint;
  /// Of all its bytes. Files of version 3 have none.
  std::string checksum;
};

/// Makes and follows the references of one engine file.
class Referrer {
 public:
  /// The checkpoints that it opens join `files`.
  Referrer(const std::string& engine_path, InputFiles& files);

  /// Nothing unless the weight is a whole tensor of a mapped safetensors file that is still in its place.
  std::optional<WeightReference> refer_to(const Tensor& weight);
  /// A view of the mapped file. Throws if that is gone or has changed.
  Tensor follow(const WeightReference& reference);
  /// Where its checkpoint is.
  std::string path_of(const WeightReference& reference) const;

 private:
  struct Checkpoint {
    std::map<std::string, Tensor> tensors;
    std::map<int64_t, std::string> names_by_offset;
  };

  const Checkpoint& open(const std::string& path);

  /// That of the engine's path, and that of the file which the path leads to. They differ if it is a link.
  std::filesystem::path folder_;
  std::filesystem::path real_folder_;
  InputFiles& files_;
  std::map<std::string, Checkpoint> checkpoints_;
};

}  // namespace lowbeam::formats
