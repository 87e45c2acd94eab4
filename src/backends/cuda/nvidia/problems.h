// The problems given to cuBLASLt and cuDNN, in their own terms, and their solutions. Strides count elements.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "backends/cuda/nvidia/stream.h"
#include "base/tensor.h"

namespace lowbeam::cuda {

/// A batch of column-major matrices. `leading` is the leading dimension.
struct ColumnMajor {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;
  /// In bytes.
  int alignment = 0;
  /// Whether the matmul uses the transpose of this matrix.
  bool is_transposed = false;

  auto operator<=>(const ColumnMajor&) const = default;
};

/// d = gelu(a b + c + bias), where the bias has an element for each row. The operands are d, a and b, followed by the
/// bias and c if they are present.
struct GemmProblem {
  DType operand_type{};
  DType result_type{};
  int64_t batches = 1;
  ColumnMajor a;
  ColumnMajor b;
  ColumnMajor d;
  std::optional<ColumnMajor> c{};
  bool has_bias = false;
  /// The tanh approximation.
  bool has_gelu = false;

  auto operator<=>(const GemmProblem&) const = default;
};

struct Strided {
  DType dtype{};
  Extents sizes;
  Extents strides;

  auto operator<=>(const Strided&) const = default;
};

/// Each operand is [batch, heads, rows, columns]. Keys and values may have fewer heads. The operands come in the
/// order of the members.
struct AttentionProblem {
  Strided result;
  Strided queries;
  Strided keys;
  Strided values;
  /// The bits of a float, so that a problem with a NaN scale can still be the key of a map.
  uint32_t scale = 0;
  bool is_causal = false;
  /// The batch and the rows are then only upper bounds, so that one kernel serves many sizes; cuDNN's fast engines
  /// refuse its dynamic shapes. Six operands follow: the true number of queries and of keys of each item, as int32; and
  /// for each of the four above, where each item starts and the last ends, as int64.
  bool is_ragged = false;

  auto operator<=>(const AttentionProblem&) const = default;
};

/// The sizes are [N, C, spatial...], whatever the strides. The filters' channels imply the groups.
/// The operands come in the order of the members.
struct ConvolutionProblem {
  Strided result;
  Strided input;
  Strided filters;
  Extents stride;
  Extents dilation;
  Extents before;
  Extents after;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

/// A library's kernel for a problem. Only one caller at a time may start it.
struct Solution {
  int64_t workspace = 0;
  /// The workspace is aligned to 256 bytes.
  std::function<void(std::span<void* const> operands, void* workspace, Stream stream)> start;
};

/// A library's statement that it does not support a problem. Its other failures are errors.
struct Refusal {
  std::string reason;
};

using Answer = std::variant<Solution, Refusal>;

}  // namespace lowbeam::cuda
