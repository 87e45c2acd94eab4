// The layers of checkpoints that GPTQ, AWQ and compressed-tensors have quantized. Each format stores a layer's weight
// as several tensors, with the integers packed into int32.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/input_files.h"
#include "base/tensor.h"

namespace lowbeam::formats {

/// What the tensors do not say about themselves.
struct QuantizerConfig {
  /// GPTQ's first format stores each zero point less one, and its second does not.
  std::optional<bool> has_exact_zeros;
  /// It is needed only for a GPTQ layer that does not list its groups. 0 means unknown.
  int64_t group_size = 0;

  /// Reads the configuration that lies in or beside a checkpoint, if there is one. Throws if it describes a model
  /// that needs more than other weights.
  static QuantizerConfig beside(const std::string& checkpoint, InputFiles& files);
};

/// A weight of [outputs, inputs], as (integers - zero) * scale. There is a scale and a zero point for each output and
/// each of some equal groups of inputs.
struct QuantizedMatrix {
  int bits = 0;
  Tensor integers;
  Tensor scale;
  /// Of the integers' dtype. There is none if the integers are signed and symmetric.
  std::optional<Tensor> zero;
  /// If the inputs had to be sorted by group: for each column of `integers`, the input that it is for, in int64.
  std::optional<Tensor> order{};
  /// The zero points are as a GPTQ file has them, until `correct_zero_points` has seen them.
  bool is_gptq = false;
};

/// The paths of the modules whose weights are quantized.
std::vector<std::string> quantized_modules(std::span<const NamedTensor> tensors);

/// `count` is the number of elements in the module's weight. Throws if the tensors are no format that is known.
QuantizedMatrix read_quantized_matrix(std::span<const NamedTensor> tensors, const std::string& module, int64_t count,
                                      const QuantizerConfig& config);

/// Takes all the matrices of a checkpoint, since without a configuration only their data tells which format it is.
void correct_zero_points(std::vector<QuantizedMatrix*> matrices, const QuantizerConfig& config);

}  // namespace lowbeam::formats
