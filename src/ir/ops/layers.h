// The composites that make up a network's layers.
#pragma once

#include <limits>

#include "ir/ops/primitives.h"

namespace lowbeam::ir {

/// (x [rows..., K], weight [K, N], bias [N])
struct Linear : NoAttributes {
  static constexpr std::string_view kName = "linear";
};

struct Gelu {
  static constexpr std::string_view kName = "gelu";
  bool tanh_approximation = false;

  static void fields(auto& self, auto visit) { visit("tanh_approximation", self.tanh_approximation); }
  bool operator==(const Gelu&) const = default;
};

/// Over the last axis.
struct Softmax : NoAttributes {
  static constexpr std::string_view kName = "softmax";
};

/// (x [..., N], then optionally scale [N], then optionally bias [N]). Scale and bias have the dtype of x.
struct Norm {
  static constexpr std::string_view kName = "norm";
  /// A layer norm subtracts the mean; an RMS norm does not.
  bool centered = true;
  double epsilon = 0;

  static void fields(auto& self, auto visit) { visit("centered", self.centered), visit("epsilon", self.epsilon); }
  bool operator==(const Norm&) const = default;
};

/// The rotate-half step of rotary embeddings. Along the last axis, each pair (a, b) of adjacent blocks of `span`
/// elements becomes (-b, a).
struct RotateHalf {
  static constexpr std::string_view kName = "rotate_half";
  int64_t span = 1;

  static void fields(auto& self, auto visit) { visit("span", self.span); }
  bool operator==(const RotateHalf&) const = default;
};

/// (query [batch..., L, D], key [batch..., S, D], value [batch..., S, E], then optionally mask [batch..., L, S]).
/// A float mask is added to the scaled scores. A bool mask hides the scores where it is false.
struct Attention {
  static constexpr std::string_view kName = "attention";
  /// A mask value below this absorbs any score that is added to it. The key then gets a weight of exactly 0, unless the
  /// query's whole row is masked.
  static constexpr double kHiddenBelow = -1e30;
  double scale = 1;
  /// Query `i` sees the keys up to `i`.
  bool causal = false;
  /// The value that replaces a score where a bool mask is false.
  double hidden_score = -std::numeric_limits<double>::infinity();
  /// A fully masked row, whose scores are all minus infinity, gives zeros in SDPA but NaN with an explicit softmax.
  bool masked_row_gives_zero = true;

  static void fields(auto& self, auto visit) {
    visit("scale", self.scale), visit("causal", self.causal), visit("hidden_score", self.hidden_score);
    visit("blind_query_gives_zero", self.masked_row_gives_zero);  // as engine files spell it
  }
  bool operator==(const Attention&) const = default;
};

/// The geometry of a sliding window, with one entry per axis. `before` and `after` are amounts of padding.
struct Sliding {
  Axes stride;
  Axes dilation;
  Axes before;
  Axes after;

  /// The output length for an input of `length` and a window of `size`.
  Expr count(int axis, Expr length, Expr size) const {
    return sym::floor_div(length + before[axis] + after[axis] - (size - 1) * dilation[axis] - 1, stride[axis]) + 1;
  }

  static void fields(auto& self, auto visit) {
    visit("stride", self.stride), visit("dilation", self.dilation);
    visit("before", self.before), visit("after", self.after);
  }
  bool operator==(const Sliding&) const = default;
};

/// (x [N, C, spatial...], weight [O, C / groups, window...], then optionally bias [O]), padded with zeros.
struct Convolution {
  static constexpr std::string_view kName = "convolution";
  Sliding window;
  int groups = 1;
  static void fields(auto& self, auto visit) { Sliding::fields(self.window, visit), visit("groups", self.groups); }
  bool operator==(const Convolution&) const = default;
};

/// A channels-last convolution in the im2col form that engines run: (x [N, spatial..., C], weight [M, K, O / M]) gives
/// [N, spatial..., O], with dtypes as for `MatMul`. The weight has a column per output channel, split into M matrices
/// of equal width. Within a column, the window position is the outer index and the group's input channel the inner.
struct PatchMatMul {
  static constexpr std::string_view kName = "patch_matmul";
  Axes size;
  Sliding window;
  int groups = 1;
  DType dtype{};
  static void fields(auto& self, auto visit) {
    visit("size", self.size), Sliding::fields(self.window, visit);
    visit("groups", self.groups), visit("dtype", self.dtype);
  }
  bool operator==(const PatchMatMul&) const = default;
};

/// Reduces over a sliding window, which has a size along every axis of the operand. Padding is ignored.
struct Pool {
  static constexpr std::string_view kName = "pool";
  ReduceKind kind{};
  Axes size;
  Sliding window;
  static void fields(auto& self, auto visit) {
    visit("kind", self.kind), visit("size", self.size), Sliding::fields(self.window, visit);
  }
  bool operator==(const Pool&) const = default;
};

/// (x [M, K], weight [G, K, N], ends [G]): the matmul of a mixture of experts. Rows `ends[g - 1]` up to `ends[g]` are
/// multiplied by `weight[g]`, and rows after the last end give zeros. `ends` is int64 and non-decreasing.
struct GroupedMatMul : NoAttributes {
  static constexpr std::string_view kName = "grouped_matmul";
};

}  // namespace lowbeam::ir
