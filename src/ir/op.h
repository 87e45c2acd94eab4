// The operations of the IR. There is no implicit broadcasting or type promotion: operands have exactly the shapes and
// dtypes that the comments give. A comment that starts with a parenthesized list names the operands, in order.
//
// `fields` lists an operation's attributes for printing, parsing and hashing. An attribute that is a Type, a Shape or a
// DType must equal that of the result, because the text form does not repeat it.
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

/// An input of the graph. If it is `written`, its new value is one of the graph's last outputs, in input order.
struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  Type type;
  bool written = false;
  /// For state that persists between calls, the name of the weight that initializes it. State inputs come last.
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

// Elementwise operations. Each computes in the `compute_type` of its dtype, and rounds or wraps once.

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

/// The same bits as another dtype of the same size. One of the two is a float, and the other an integer.
struct Bitcast {
  static constexpr std::string_view kName = "bitcast";
  DType dtype{};

  static void fields(auto& self, auto visit) { visit("dtype", self.dtype); }
  bool operator==(const Bitcast&) const = default;
};

/// (condition, if true, if false)
struct Select : NoAttributes {
  static constexpr std::string_view kName = "select";
};

// Views. They select or rearrange elements, and a backend turns them into index arithmetic.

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

/// Repeats axes of size 1. The rank does not change.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;

  static void fields(auto& self, auto visit) { visit("shape", self.shape); }
  bool operator==(const Broadcast&) const = default;
};

/// Takes `length` elements along one axis, `step` apart. All must be in bounds, and `step` is at least 1.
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

/// (base, updates, index...): a copy of the base after `base[index0, index1, ...] = updates`, with indices as for
/// `Gather`. Updates are applied in row-major order, so among duplicate indices the last wins.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  /// Whether an update is combined with the existing element, by `kind`, instead of replacing it.
  bool combines = false;
  ReduceKind kind{};
  bool wraps = false;
  static void fields(auto& self, auto visit) {
    visit("combines", self.combines), visit("kind", self.kind), visit("wraps", self.wraps);
  }
  bool operator==(const Scatter&) const = default;
};

/// An inclusive scan along the last axis, such as a cumulative sum.
struct Scan {
  static constexpr std::string_view kName = "scan";
  ReduceKind kind{};
  static void fields(auto& self, auto visit) { visit("kind", self.kind); }
  bool operator==(const Scan&) const = default;
};

/// The int64 indices of the first `count` elements of the last axis in sorted order. The sort is stable, and NaN counts
/// as the greatest value.
struct ArgSort {
  static constexpr std::string_view kName = "argsort";
  bool descending = false;
  Expr count;
  static void fields(auto& self, auto visit) { visit("descending", self.descending), visit("count", self.count); }
  bool operator==(const ArgSort&) const = default;
};

/// Reduces over `axes`, which are ascending, and keeps them with size 1. The order of accumulation is unspecified.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ReduceKind kind{};
  Axes axes;

  static void fields(auto& self, auto visit) { visit("kind", self.kind), visit("axes", self.axes); }
  bool operator==(const Reduce&) const = default;
};

/// [batch..., M, K] times [batch..., K, N], or [rows..., K] times [K, N]. It accumulates in the `compute_type` of the
/// operands. `dtype` is either that type or the operands' own. For the CPU engine, a float32 may be
/// multiplied by a float8.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  DType dtype{};

  static void fields(auto& self, auto visit) { visit("dtype", self.dtype); }
  bool operator==(const MatMul&) const = default;
};

// Control flow

/// Binds a symbol to the value of an int64 of rank 0, and returns that value. Later nodes may use the symbol as a size.
struct BindSize {
  static constexpr std::string_view kName = "bind_size";
  Expr symbol;
  static void fields(auto& self, auto visit) { visit("symbol", self.symbol); }
  bool operator==(const BindSize&) const = default;
};

/// A loop-carried variable. It is its operand in the first iteration, and afterwards the value that the previous
/// iteration computed. See `loops.h`.
struct Carried {
  static constexpr std::string_view kName = "carried";
  int loop = 0;
  int index = 0;
  static void fields(auto& self, auto visit) { visit("loop", self.loop), visit("index", self.index); }
  bool operator==(const Carried&) const = default;
};

/// (carried..., next...): iterates while the first carried value, a bool of rank 0, is true. A branch is a loop that
/// runs at most once. Only `Final` may read this node.
struct Loop {
  static constexpr std::string_view kName = "loop";
  int loop = 0;
  static void fields(auto& self, auto visit) { visit("loop", self.loop); }
  bool operator==(const Loop&) const = default;
};

/// (loop): the value of a carried variable after the last iteration.
struct Final {
  static constexpr std::string_view kName = "final";
  int index = 0;
  static void fields(auto& self, auto visit) { visit("index", self.index); }
  bool operator==(const Final&) const = default;
};

// Composites. Each is defined by simpler operations in `definitions.cpp`, and rounds only its final result.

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

/// (query [T, H, D], key [T, G, D], value [T, G, E], then optionally sinks [H]) gives [T, H, E]: a decoder's attention
/// over one sequence, in which each token sees itself and those before it. H / G adjacent query heads share a key and
/// value head. A sink is one more score, of a key whose value is zero. All sizes but T are static.
struct CausalAttention {
  static constexpr std::string_view kName = "causal_attention";
  double scale = 1;
  /// Unless this is 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  double soft_cap = 0;
  /// Unless this is 0, a token sees at most this many tokens.
  int window = 0;
  /// Unless this is 0, the sequence is cut into chunks of this length, and a token sees only its own.
  int chunk = 0;

  static void fields(auto& self, auto visit) {
    visit("scale", self.scale), visit("soft_cap", self.soft_cap);
    visit("window", self.window), visit("chunk", self.chunk);
  }
  bool operator==(const CausalAttention&) const = default;
};

/// Where one layer's keys and values lie in a paged cache, which is a matrix with a row for each page. From the column
/// `offset` on, each head has its values as [kTokens, value_depth], and then its keys as [depth, kTokens].
struct PageLayout {
  static constexpr int kTokens = 32;
  int64_t offset = 0;
  int heads = 0;
  int depth = 0;
  int value_depth = 0;

  int64_t head_size() const { return kTokens * (int64_t{depth} + value_depth); }
  int64_t end() const { return offset + heads * head_size(); }

  static void fields(auto& self, auto visit) {
    visit("offset", self.offset), visit("heads", self.heads);
    visit("depth", self.depth), visit("value_depth", self.value_depth);
  }
  bool operator==(const PageLayout&) const = default;
};

/// (cache, key [T, G, D], value [T, G, E], slots [T]): a copy of the cache in which each token's keys and values, cast
/// to the cache's dtype, are in its slot. The slots are distinct, and count through the pages.
struct WriteCache {
  static constexpr std::string_view kName = "write_cache";
  PageLayout layout;

  static void fields(auto& self, auto visit) { PageLayout::fields(self.layout, visit); }
  bool operator==(const WriteCache&) const = default;
};

/// (query [T, H, D], cache, page tables [B, P], sequences [T], positions [T], then optionally sinks [H]): as
/// `CausalAttention`, for tokens of any of B sequences. A sequence's row of the tables lists the pages that hold its
/// keys and values, the token's own included.
struct PagedAttention {
  static constexpr std::string_view kName = "paged_attention";
  CausalAttention attention;
  PageLayout layout;

  static void fields(auto& self, auto visit) {
    CausalAttention::fields(self.attention, visit), PageLayout::fields(self.layout, visit);
  }
  bool operator==(const PagedAttention&) const = default;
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

/// (x, scale, zero point): clamp(round(x / scale) + zero, min, max), as integers. Each step is done in the dtype of x.
///
/// The scale and zero point have the rank of x, and their own dtypes. Along each axis they have either one element, or
/// one per block for some number of equal blocks. That covers per-tensor, per-channel, per-token and per-group scales.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// Libraries differ in these two details, which decide how a value near a tie rounds. The reciprocal is computed in
  /// the scale's own dtype.
  bool by_reciprocal = false;
  bool adds_zero_first = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("by_reciprocal", self.by_reciprocal), visit("adds_zero_first", self.adds_zero_first);
  }
  bool operator==(const Quantize&) const = default;
};

/// (integers, scale, zero point): (integers - zero) * scale, with blocks as for `Quantize`. The integers lie in [min,
/// max].
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  int min = 0;
  int max = 0;
  DType dtype{};
  /// Set in an engine's graph when the node is never materialized. Only matmuls read it, and they read its operands
  /// directly.
  bool is_fused_operand = false;
  /// For a weight: an engine may multiply it as floats where that is faster, though the sums are then not exact.
  bool may_be_widened = false;

  static void fields(auto& self, auto visit) {
    visit("min", self.min), visit("max", self.max), visit("dtype", self.dtype);
    visit("may_be_widened", self.may_be_widened);
    visit("is_factor", self.is_fused_operand);  // as engine files spell it
  }
  bool operator==(const Dequantize&) const = default;
};

/// Dynamic fake quantization: quantizes each row to 8 bits by its own range, and dequantizes it. A row that holds an
/// infinity or a NaN stays as it is.
struct RoundRows {
  static constexpr std::string_view kName = "round_rows";
  /// See `Dequantize::is_fused_operand`.
  bool is_fused_operand = false;
  /// Unless this is 0, each block of this length has a range of its own. The last block may be shorter.
  int block = 0;
  /// For blocks: int8 with a zero point of 0, in place of uint8 with any.
  bool is_symmetric = false;

  static void fields(auto& self, auto visit) {
    visit("is_factor", self.is_fused_operand), visit("block", self.block), visit("is_symmetric", self.is_symmetric);
  }
  bool operator==(const RoundRows&) const = default;
};

using Op =
    std::variant<Input, Weight, Constant, SizeValue, Iota, Unary, Binary, Cast, Bitcast, Select, Reshape, Permute,
                 Broadcast, Slice, Concat, Gather, Scatter, Scan, ArgSort, Reduce, MatMul, BindSize, Carried, Loop,
                 Final, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution, PatchMatMul, Pool,
                 GroupedMatMul, Quantize, Dequantize, RoundRows, CausalAttention, WriteCache, PagedAttention>;

template <class T, class... Candidates>
concept OneOf = (std::is_same_v<T, Candidates> || ...);

template <class T>
concept CompositeOp =
    OneOf<T, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution, PatchMatMul, Pool, GroupedMatMul,
          Quantize, Dequantize, RoundRows, CausalAttention, WriteCache, PagedAttention>;

template <class T>
concept ControlOp = OneOf<T, BindSize, Carried, Loop, Final>;

bool is_composite(const Op& op);
bool is_control(const Op& op);
bool is_view(const Op& op);
/// Whether a graph keeps the node even if no output needs its result.
bool is_always_kept(const Op& op);
/// Whether each element of the result depends only on the corresponding element of each operand.
bool is_elementwise(const Op& op);
bool is_quantize_or_dequantize(const Op& op);
/// Whether the operation is a `Quantize`, a `Dequantize` or a `RoundRows`.
bool is_quantization(const Op& op);
/// Whether the result is a copy of the first operand with some elements replaced, as for a `Scatter`.
bool is_update(const Op& op);
/// Whether the operation is a `CausalAttention`, a `WriteCache` or a `PagedAttention`.
bool is_for_decoders(const Op& op);
/// Whether the operation is a `MatMul`, a `Linear`, a `PatchMatMul` or a `GroupedMatMul`. Each contracts the last axis
/// of its first operand, and a `PatchMatMul` also contracts its window.
bool is_matmul(const Op& op);

/// The name in the text form, such as "reshape". For a unary or binary operation, it is the name of the kind.
std::string_view name_of(const Op& op);
size_t hash_of(const Op& op);

}  // namespace lowbeam::ir
