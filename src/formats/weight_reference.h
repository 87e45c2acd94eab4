// An engine file can refer to a weight in a checkpoint instead of storing a copy.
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
  /// A hash of the tensor's type and its first and last bytes. It tells checkpoints apart without reading all of them.
  std::string fingerprint;
  /// A hash of all the tensor's bytes. Files of version 3 have none.
  std::string checksum;
};

/// Creates and resolves the weight references of one engine file.
class Referrer {
 public:
  /// The checkpoints that it opens are added to `files`.
  Referrer(const std::string& engine_path, InputFiles& files);

  /// Returns nothing unless the weight is a whole tensor of a mapped safetensors file that is still at its path.
  std::optional<WeightReference> refer_to(const Tensor& weight);
  /// Returns a view of the mapped checkpoint. Throws if the checkpoint is gone or has changed.
  Tensor follow(const WeightReference& reference);
  /// The path of the reference's checkpoint.
  std::string path_of(const WeightReference& reference) const;

 private:
  struct Checkpoint {
    std::map<std::string, Tensor> tensors;
    std::map<int64_t, std::string> names_by_offset;
  };

  const Checkpoint& open(const std::string& path);

  /// The folder of the engine's path, and that of the file it resolves to. They differ if the path is a symbolic link.
  std::filesystem::path folder_;
  std::filesystem::path real_folder_;
  InputFiles& files_;
  std::map<std::string, Checkpoint> checkpoints_;
};

}  // namespace lowbeam::formats
