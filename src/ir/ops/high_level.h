// The composites that are kept for the sake of written files, whose runtimes may have a kernel of the same meaning.
// For an engine they are expanded before any other pass runs.
#pragma once

#include <array>

#include "ir/ops/layers.h"

namespace lowbeam::ir {

enum class ResizeMode : uint8_t { kNearest, kNearestExact, kLinear, kCubic, kAntialiasedLinear, kAntialiasedCubic };

constexpr auto names_of(ResizeMode /*any*/) {
  return std::to_array<std::string_view>(
      {"nearest", "nearest_exact", "linear", "cubic", "antialiased_linear", "antialiased_cubic"});
}

/// (x [N, C, spatial...]): PyTorch's `interpolate`, over up to three axes.
struct Resize {
  static constexpr std::string_view kName = "resize";
  ResizeMode mode{};
  bool aligns_corners = false;
  Shape shape;
  /// For each spatial axis, the scale factor that places the samples. With 0, the ratio of the sizes does.
  std::array<double, 3> factors{};

  static void fields(auto& self, auto visit) {
    visit("mode", self.mode), visit("aligns_corners", self.aligns_corners), visit("shape", self.shape);
    visit("first_factor", self.factors[0]), visit("second_factor", self.factors[1]);
    visit("third_factor", self.factors[2]);
  }
  bool operator==(const Resize&) const = default;
};

/// Both are in the order of PyTorch's codes.
enum class Interpolation : uint8_t { kLinear, kNearest, kCubic };
enum class GridPadding : uint8_t { kZeros, kBorder, kReflection };

constexpr auto names_of(Interpolation /*any*/) {
  return std::to_array<std::string_view>({"linear", "nearest", "cubic"});
}
constexpr auto names_of(GridPadding /*any*/) {
  return std::to_array<std::string_view>({"zeros", "border", "reflection"});
}

/// (x [N, C, spatial...], grid [N, points..., axes]) gives [N, C, points...]: PyTorch's `grid_sample`.
struct GridSample {
  static constexpr std::string_view kName = "grid_sample";
  Interpolation interpolation{};
  GridPadding padding{};
  bool aligns_corners = false;

  static void fields(auto& self, auto visit) {
    visit("interpolation", self.interpolation), visit("padding", self.padding);
    visit("aligns_corners", self.aligns_corners);
  }
  bool operator==(const GridSample&) const = default;
};

/// (x [N, C, spatial...], weight [C, O / groups, window...], then optionally bias [O]): the transpose of a
/// `Convolution`. Its padding is cut from the result, to whose end `extra` elements are added.
struct ConvTranspose {
  static constexpr std::string_view kName = "conv_transpose";
  Convolution convolution;
  Axes extra;

  /// The output length for an input of `length` and a window of `size`.
  Expr count(int axis, Expr length, Expr size) const {
    const Sliding& window = convolution.window;
    return (length - 1) * window.stride[axis] + (size - 1) * window.dilation[axis] + 1 + extra[axis] -
           window.before[axis] - window.after[axis];
  }

  static void fields(auto& self, auto visit) {
    Convolution::fields(self.convolution, visit), visit("extra", self.extra);
  }
  bool operator==(const ConvTranspose&) const = default;
};

/// (x [N, C, spatial...], then optionally scale [C], then optionally bias [C]): standardizes each group of channels.
/// With a group for each channel, it is an instance norm.
struct GroupNorm {
  static constexpr std::string_view kName = "group_norm";
  Expr groups;
  double epsilon = 0;

  static void fields(auto& self, auto visit) { visit("groups", self.groups), visit("epsilon", self.epsilon); }
  bool operator==(const GroupNorm&) const = default;
};

enum class Cell : uint8_t { kLstm, kGru, kTanh, kRelu };

constexpr auto names_of(Cell /*any*/) {
  return std::to_array<std::string_view>({"lstm", "gru", "rnn_tanh", "rnn_relu"});
}
constexpr int gate_count(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
constexpr int state_count(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }

/// (x [T, B, I], states [S, D, B, H], input weights [D, G * H, I], hidden weights [D, G * H, H], then optionally biases
/// [D, 2, G * H]): one recurrent layer, with S states and G gates. The second of its D directions runs backwards. It
/// gives [T + S, B, D * H]: the hidden state after each step, and then the final states.
struct Recurrent {
  static constexpr std::string_view kName = "recurrent";
  Cell cell{};
  /// The order of the gates in the weights and the biases, by PyTorch's numbers for them.
  Axes gates;

  static void fields(auto& self, auto visit) { visit("cell", self.cell), visit("gates", self.gates); }
  bool operator==(const Recurrent&) const = default;
};

/// (real [..., N], imaginary [..., N]) gives [2, ..., count]: both parts of the first frequencies of the discrete
/// Fourier transform. It is not normalized in either direction.
struct Dft {
  static constexpr std::string_view kName = "dft";
  Expr count;
  bool is_inverse = false;

  static void fields(auto& self, auto visit) { visit("count", self.count), visit("is_inverse", self.is_inverse); }
  bool operator==(const Dft&) const = default;
};

/// (sorted, values): for each value, the number of elements along the last axis of `sorted` that are less, or with
/// `right`, less or equal. `sorted` is a vector, or has the leading axes of `values`. NaN counts as the greatest.
struct SearchSorted {
  static constexpr std::string_view kName = "search_sorted";
  bool right = false;

  static void fields(auto& self, auto visit) { visit("right", self.right); }
  bool operator==(const SearchSorted&) const = default;
};

enum class Rounding : uint8_t { kNearest, kFloor, kCeil, kTrunc, kSign };

constexpr auto names_of(Rounding /*any*/) {
  return std::to_array<std::string_view>({"nearest", "floor", "ceil", "trunc", "sign"});
}

/// (x, scale, zero point): (rounding(clamp(x / scale + zero, min, max)) - zero) * scale, all in floats. The scale and
/// the zero point have the rank of x, and broadcast. With `kSign` it is the scale where x >= 0, and its negation
/// elsewhere.
struct FakeQuantize {
  static constexpr std::string_view kName = "fake_quantize";
  double min = 0;
  double max = 0;
  Rounding rounding{};

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("rounding", self.rounding);
  }
  bool operator==(const FakeQuantize&) const = default;
};

}  // namespace lowbeam::ir
