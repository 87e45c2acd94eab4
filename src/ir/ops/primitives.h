// The operations that every target implements. `ir/op.h` says how to read these definitions.
#pragma once

#include <string>
#include <string_view>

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

}  // namespace lowbeam::ir
