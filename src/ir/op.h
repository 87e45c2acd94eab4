// The operations of the IR. Nothing is implicit: operands have the very shapes and dtypes that the comments say.
//
// `fields` lists an operation's attributes for printing, parsing and hashing. An attribute that is a Type, a Shape or
// a DType must be that of the result: the text form does not repeat it.
#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <variant>

#include "base/elementwise.h"
#include "base/scalar.h"
#include "ir/type.h"

namespace lowbeam::ir {

struct NoAttributes {
  static void fields(auto& /*self*/, auto /*visit*/) {}
  bool operator==(const NoAttributes&) const = default;
};

// Sources

/// For each input that is written to, in order, the graph has one of its last outputs: the new value.
struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  Type type;
  bool written = false;
  /// For state that lasts from call to call, the name of the weight that it starts as. State follows the other inputs.
  std::string buffer{};

  static void fields(auto& self, auto visit) {
    visit("name", self.name), visit("type", self.type), visit("written", self.written), visit("buffer", self.buffer);
  }
  bool operator==(const Input&) const = default;
};

/// A tensor of static shape that is known by name only: passes never see its elements.
struct Weight {
  static constexpr std::string_view kName = "weight";
  std::string name;
  Type type;

  static void fields(auto& self, auto visit) { visit("name", self.name), visit("type", self.type); }
  bool operator==(const Weight&) const = default;
};

/// The same value in every element.
struct Constant {
  static constexpr std::string_view kName = "constant";
  Scalar value;
  Shape shape;

  static void fields(auto& self, auto visit) { visit("value", self.value), visit("shape", self.shape); }
  bool operator==(const Constant&) const = default;
};

/// A size, as an int64 of rank 0.
struct SizeValue {
  static constexpr std::string_view kName = "size_value";
  Expr size;

  static void fields(auto& self, auto visit) { visit("size", self.size); }
  bool operator==(const SizeValue&) const = default;
};

/// 0, 1, ..., length - 1, in int64.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Expr length;

  static void fields(auto& self, auto visit) { visit("length", self.length); }
  bool operator==(const Iota&) const = default;
};

// Elementwise. Each computes in `compute_type` of its dtype, and rounds or wraps once.

struct Unary {
  static constexpr std::string_view kName = "unary";
  UnaryKind kind{};

  static void fields(auto& self, auto visit) { visit("kind", self.kind); }
  bool operator==(const Unary&) const = default;
};

struct Binary {
  static constexpr std::string_view kName = "binary";
  BinaryKind kind{};

  static void fields(auto& self, auto visit) { visit("kind", self.kind); }
  bool operator==(const Binary&) const = default;
};

struct Cast {
  static constexpr std::string_view kName = "cast";
  DType dtype{};

  static void fields(auto& self, auto visit) { visit("dtype", self.dtype); }
  bool operator==(const Cast&) const = default;
};

/// (condition, if true, if false)
struct Select : NoAttributes {
  static constexpr std::string_view kName = "select";
};

// Views: they pick or rearrange elements, and a back end turns them into index arithmetic.

/// The same elements, in row-major order.
struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;

  static void fields(auto& self, auto visit) { visit("shape", self.shape); }
  bool operator==(const Reshape&) const = default;
};

/// Axis `i` of the result is axis `order[i]` of the operand.
struct Permute {
  static constexpr std::string_view kName = "permute";
  Axes order;

  static void fields(auto& self, auto visit) { visit("order", self.order); }
  bool operator==(const Permute&) const = default;
};

/// Repeats axes of size 1. The rank stays.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;

  static void fields(auto& self, auto visit) { visit("shape", self.shape); }
  bool operator==(const Broadcast&) const = default;
};

/// `length` elements along one axis, all inside it, `step` (at least 1) apart.
struct Slice {
  static constexpr std::string_view kName = "slice";
  int axis = 0;
  Expr start;
  Expr length;
  int64_t step = 1;

  static void fields(auto& self, auto visit) {
    visit("axis", self.axis), visit("start", self.start), visit("length", self.length), visit("step", self.step);
  }
  bool operator==(const Slice&) const = default;
};

// The other primitives

struct Concat {
  static constexpr std::string_view kName = "concat";
  int axis = 0;

  static void fields(auto& self, auto visit) { visit("axis", self.axis); }
  bool operator==(const Concat&) const = default;
};

/// (source, index...): NumPy's `source[index0, index1, ...]`, with int64 indices of one shape for the leading axes.
/// An index out of range is an error at run time.
struct Gather {
  static constexpr std::string_view kName = "gather";
  /// Whether a negative index counts from the end.
  bool wraps = false;

  static void fields(auto& self, auto visit) { visit("wraps", self.wraps); }
  bool operator==(const Gather&) const = default;
};

/// (base, updates, index...): a copy of the base after `base[index0, index1, ...] = updates`, with indices as for a
/// gather. Updates are made in row-major order, so of several to one place the last stays.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  /// Whether an update is combined with what is there, by `kind`.
  bool combines = false;
  ReduceKind kind{};
  bool wraps = false;
  static void fields(auto& self, auto visit) {
    visit("combines", self.combines), visit("kind", self.kind), visit("wraps", self.wraps);
  }
  bool operator==(const Scatter&) const = default;
};

/// Each element reduced with those before it along the last axis.
struct Scan {
  static constexpr std::string_view kName = "scan";
  ReduceKind kind{};
  static void fields(auto& self, auto visit) { visit("kind", self.kind); }
  bool operator==(const Scan&) const = default;
};

/// The int64 positions of the first `count` elements of the last axis in sorted order. Equal elements keep their
/// order, and NaN is the greatest.
struct ArgSort {
  static constexpr std::string_view kName = "argsort";
  bool descending = false;
  Expr count;
  static void fields(auto& self, auto visit) { visit("descending", self.descending), visit("count", self.count); }
  bool operator==(const ArgSort&) const = default;
};

/// The reduced axes, given in rising order, stay with size 1. The order of the steps is open.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ReduceKind kind{};
  Axes axes;

  static void fields(auto& self, auto visit) { visit("kind", self.kind), visit("axes", self.axes); }
  bool operator==(const Reduce&) const = default;
};

/// [batch..., M, K] times [batch..., K, N], or [rows..., K] times [K, N]. It accumulates in the `compute_type` of the
/// operands, and the result has their dtype or that one.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  DType dtype{};

  static void fields(auto& self, auto visit) { visit("dtype", self.dtype); }
  bool operator==(const MatMul&) const = default;
};

// Control

/// Gives a symbol the value of an int64 of rank 0, and is that value. Later nodes may use the symbol as a size.
struct BindSize {
  static constexpr std::string_view kName = "bind_size";
  Expr symbol;
  static void fields(auto& self, auto visit) { visit("symbol", self.symbol); }
  bool operator==(const BindSize&) const = default;
};

/// A variable of a loop: its operand in the first turn, and then what the turn before gave. See `loops.h`.
struct Carried {
  static constexpr std::string_view kName = "carried";
  int loop = 0;
  int index = 0;
  static void fields(auto& self, auto visit) { visit("loop", self.loop), visit("index", self.index); }
  bool operator==(const Carried&) const = default;
};

/// (carried..., next...): takes turns for as long as the first carried value, a bool of rank 0, is true. A branch is
/// a loop of one turn or none. Only `Final` reads this node.
struct Loop {
  static constexpr std::string_view kName = "loop";
  int loop = 0;
  static void fields(auto& self, auto visit) { visit("loop", self.loop); }
  bool operator==(const Loop&) const = default;
};

/// (loop): a carried value after the last turn.
struct Final {
  static constexpr std::string_view kName = "final";
  int index = 0;
  static void fields(auto& self, auto visit) { visit("index", self.index); }
  bool operator==(const Final&) const = default;
};

// Composites, each with a definition in `definitions.cpp`. They round only their result.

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

/// The heart of rotary embeddings: along the last axis, each two runs (a, b) of `span` elements become (-b, a).
struct RotateHalf {
  static constexpr std::string_view kName = "rotate_half";
  int64_t span = 1;

  static void fields(auto& self, auto visit) { visit("span", self.span); }
  bool operator==(const RotateHalf&) const = default;
};

/// (query [batch..., L, D], key [batch..., S, D], value [batch..., S, E], then optionally mask [batch..., L, S]).
/// A float mask is added to the scaled scores; a bool mask hides those where it is false.
struct Attention {
  static constexpr std::string_view kName = "attention";
  /// Scores are far too small to change a number below this when they are added to it. A key whose mask is so low has
  /// a weight of exactly 0, unless all keys are hidden from that query.
  static constexpr double kHiddenBelow = -1e30;
  double scale = 1;
  /// Query `i` sees the keys up to `i`.
  bool causal = false;
  /// The score that a bool mask puts in place of a hidden one.
  double hidden_score = -std::numeric_limits<double>::infinity();
  /// A query whose scores are all minus infinity gives zeros in SDPA, and NaN where the softmax is written out.
  bool masked_row_gives_zero = true;

  static void fields(auto& self, auto visit) {
    visit("scale", self.scale), visit("causal", self.causal), visit("hidden_score", self.hidden_score);
    visit("blind_query_gives_zero", self.masked_row_gives_zero);  // as engine files spell it
  }
  bool operator==(const Attention&) const = default;
};

/// How a window moves, along each axis that it moves along. `before` and `after` are amounts of padding.
struct Sliding {
  Axes stride;
  Axes dilation;
  Axes before;
  Axes after;

  /// How many places a window of `size` has along an axis of `length`.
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

/// A convolution as an engine runs it: (x [N, spatial..., C], weight [M, K, O / M]) gives [N, spatial..., O], with
/// dtypes as in a matmul. The weight has a column for each output channel, in M matrices of equal width, and a column
/// runs through the window and then through the channels of its group.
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

/// Reduces each place of a window that has a size along every axis. Padding counts for nothing.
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

/// (x [M, K], weight [G, K, N], ends [G], in int64 and never falling): the rows before `ends[g]` that no earlier group
/// has are multiplied by `weight[g]`. Rows beyond the last end give zeros.
struct GroupedMatMul : NoAttributes {
  static constexpr std::string_view kName = "grouped_matmul";
};

/// (x, scale, zero): clamp(round(x / scale) + zero, min, max), as integers. Each step is done in the dtype of x.
///
/// Scale and zero have the rank of x, and any dtypes. Along each axis they have one element, or one for each of some
/// number of equal blocks, so a scale may serve a tensor, a channel, a token or a group.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// Libraries differ in these two, and so in which way a value near a tie goes. The reciprocal is taken in the
  /// scale's own dtype.
  bool by_reciprocal = false;
  bool adds_zero_first = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("by_reciprocal", self.by_reciprocal), visit("adds_zero_first", self.adds_zero_first);
  }
  bool operator==(const Quantize&) const = default;
};

/// (integers, scale, zero): (integers - zero) * scale, with blocks as above. The integers lie from `min` to `max`.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// In an engine's graph, a factor is never computed. Only products read it, and they take its operands instead.
  bool is_fused_operand = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("is_factor", self.is_fused_operand);  // as engine files spell it
  }
  bool operator==(const Dequantize&) const = default;
};

/// Quantizes each row to uint8, on levels that span just that row, and dequantizes it.
struct RoundRows {
  static constexpr std::string_view kName = "round_rows";
  /// As for a `Dequantize`.
  bool is_fused_operand = false;

  static void fields(auto& self, auto visit) { visit("is_factor", self.is_fused_operand); }
  bool operator==(const RoundRows&) const = default;
};

using Op = std::variant<Input, Weight, Constant, SizeValue, Iota, Unary, Binary, Cast, Select, Reshape, Permute,
                        Broadcast, Slice, Concat, Gather, Scatter, Scan, ArgSort, Reduce, MatMul, BindSize, Carried,
                        Loop, Final, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution, PatchMatMul, Pool,
                        GroupedMatMul, Quantize, Dequantize, RoundRows>;

template <class T, class... Candidates>
concept OneOf = (std::is_same_v<T, Candidates> || ...);

template <class T>
concept CompositeOp = OneOf<T, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution, PatchMatMul, Pool,
                            GroupedMatMul, Quantize, Dequantize, RoundRows>;

template <class T>
concept ControlOp = OneOf<T, BindSize, Carried, Loop, Final>;

bool is_composite(const Op& op);
bool is_control(const Op& op);
bool is_view(const Op& op);
/// Whether a graph keeps the node even if no output needs its result.
bool is_always_kept(const Op& op);
/// Each element of the result depends on the same element of each operand.
bool is_elementwise(const Op& op);
/// A `Quantize` or a `Dequantize`.
bool has_levels(const Op& op);
/// One of those, or a `RoundRows`.
bool is_quantization(const Op& op);
/// It sums over the last axis of its first operand, or over that axis in a window.
bool is_matmul(const Op& op);

/// "reshape"; for a unary or binary operation, the name of its kind.
std::string_view name_of(const Op& op);
size_t hash_of(const Op& op);

}  // namespace lowbeam::ir
