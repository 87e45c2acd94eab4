// The operations of the IR. There is no implicit broadcasting or type promotion: operands have exactly the shapes and
// dtypes that the comments give. A comment that starts with a parenthesized list names the operands, in order.
//
// A composite is defined by simpler operations in `definitions.cpp`, and rounds only its final result.
//
// `fields` lists an operation's attributes for printing, parsing and hashing. An attribute that is a Type, a Shape or a
// DType must equal that of the result, because the text form does not repeat it.
#pragma once

#include <variant>

#include "ir/ops/decoding.h"
#include "ir/ops/high_level.h"
#include "ir/ops/layers.h"
#include "ir/ops/linalg.h"
#include "ir/ops/primitives.h"
#include "ir/ops/quantization.h"
#include "ir/ops/vision.h"

namespace lowbeam::ir {

using Op = std::variant<Input, Weight, Constant, SizeValue, Iota, Unary, Binary, Cast, Bitcast, Select, Reshape,
                        Permute, Broadcast, Slice, Concat, Gather, Scatter, Scan, ArgSort, Reduce, MatMul, BindSize,
                        Carried, Loop, Final, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution,
                        PatchMatMul, Pool, GroupedMatMul, Quantize, Dequantize, RoundRows, CausalAttention, WriteCache,
                        PagedAttention, Bilinear, Nms, RoiAlign, RoiPool, DeformConv, Factorize, SolveTriangular,
                        Resize, GridSample, ConvTranspose, GroupNorm, Recurrent, Dft, SearchSorted, FakeQuantize>;

template <class T, class... Candidates>
concept OneOf = (std::is_same_v<T, Candidates> || ...);

template <class T>
concept VisionOp = OneOf<T, Bilinear, Nms, RoiAlign, RoiPool, DeformConv>;

template <class T>
concept LinalgOp = OneOf<T, Factorize, SolveTriangular>;

template <class T>
concept HighLevelOp =
    OneOf<T, Resize, GridSample, ConvTranspose, GroupNorm, Recurrent, Dft, SearchSorted, FakeQuantize>;

template <class T>
concept CompositeOp = VisionOp<T> || LinalgOp<T> || HighLevelOp<T> ||
    OneOf<T, Linear, Gelu, Softmax, Norm, RotateHalf, Attention, Convolution, PatchMatMul, Pool, GroupedMatMul,
          Quantize, Dequantize, RoundRows, CausalAttention, WriteCache, PagedAttention>;

template <class T>
concept ControlOp = OneOf<T, BindSize, Carried, Loop, Final>;

bool is_composite(const Op& op);
bool is_vision(const Op& op);
bool is_linalg(const Op& op);
bool is_high_level(const Op& op);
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
