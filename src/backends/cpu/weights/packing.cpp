#include "backends/cpu/weights/packing.h"

#include <algorithm>

#include "backends/cpu/kernels/integer_panels.h"
#include "backends/cpu/kernels/winograd.h"
#include "ir/shapes.h"

namespace lowbeam::cpu {
namespace {

/// How much of a source is read before its pages are released.
constexpr int64_t kPieceBytes = 1 << 20;

Panels panels_of(const Plan& plan, const ir::Type& type, void* data = nullptr) {
  return {data, type.dtype, type.shape.end()[-2].constant_term(), plan.kernels.panel_width};
}

IntegerPanels integer_panels_of(const Plan& plan, const WeightBuffer& buffer, std::byte* data = nullptr) {
  const ir::Type& type = buffer.weight.type;
  return {reinterpret_cast<uint32_t*>(data), type.dtype, quantized_bits(buffer.layout),
          type.shape.end()[-2].constant_term(), plan.kernels.panel_width};
}

/// The shape as [matrices, rows, columns].
Extents as_stack(const ir::Type& type) { return ir::static_sizes(ir::padded(type.shape, 3)); }

WinogradFilters winograd_filters(const Plan& plan, const WeightBuffer& buffer, std::byte* data = nullptr) {
  return {reinterpret_cast<float*>(data), winograd_tile(buffer.layout), as_stack(buffer.weight.type)[1] / 9,
          plan.kernels.panel_width};
}

/// Views filters in `Layout::kGroupsInLanes` in their original order: [vector, group in it, tap, input, output].
Tensor groups_in_lanes(const Plan& plan, const ir::Type& type, const Bytes& memory) {
  const Extents stack = as_stack(type);
  const int64_t width = stack[2];
  const int64_t groups = plan.kernels.lanes / width;
  const Tensor stored(type.dtype, {stack[0] / groups, stack[1] / width, width, groups, width}, memory);
  return stored.permuted(ir::Axes{0, 3, 1, 4, 2});
}

Matrix as_matrix(const Tensor& tensor) {
  return {tensor.data<void>(), tensor.dtype(), tensor.strides().end()[-2], tensor.strides().back()};
}

int64_t matrix_count(const Tensor& stack) { return stack.rank() == 2 ? 1 : stack.shape()[0]; }

Tensor matrix_of(const Tensor& stack, int64_t index) { return stack.rank() == 2 ? stack : stack.sliced(0, index, 1); }

/// Calls `take(start, piece)` for pieces of `source` along an axis, each a multiple of `granule` long.
void in_pieces(const Tensor& source, int axis, int64_t granule, PoolHandle& pool, const auto& take) {
  if (source.count() == 0) return;
  const int64_t size = source.shape()[axis];
  const int64_t length = round_up(ceil_quotient(kPieceBytes, source.dense_size() / size), granule);
  pool.run(ceil_quotient(size, length), [&](int64_t task, int /*thread*/) {
    const Tensor piece = source.sliced(axis, task * length, std::min(length, size - task * length));
    take(task * length, piece);
    // A piece with gaps in it shares its pages with later pieces, so those pages are released only at the end.
    if (piece.bytes().size() <= piece.dense_size()) piece.bytes().give_back_pages();
  });
  source.bytes().give_back_pages();
}

void copy_in_pieces(const Tensor& source, const Bytes& memory, PoolHandle& pool) {
  const Tensor from = source.is_dense() ? source.reshaped({source.count()}) : source;
  const Tensor to(from.dtype(), from.shape(), memory);
  in_pieces(from, 0, 1, pool,
            [&](int64_t start, const Tensor& piece) { to.sliced(0, start, piece.shape()[0]).copy_from(piece); });
}

/// `all` is `Panels` or `IntegerPanels`.
void pack_in_pieces(const Kernels& kernels, const Tensor& stack, const auto& all, PoolHandle& pool) {
  for (int64_t i = 0; i < matrix_count(stack); ++i) {
    const auto panels = all.after(i, stack.shape().back());
    in_pieces(matrix_of(stack, i), stack.rank() - 1, panels.width, pool, [&](int64_t column, const Tensor& piece) {
      pack(kernels, as_matrix(piece), panels.from(column), piece.shape().back());
    });
  }
}

void unpack_all(const Kernels& kernels, const auto& all, const Tensor& stack) {
  const int64_t columns = stack.shape().back();
  for (int64_t i = 0; i < matrix_count(stack); ++i) {
    unpack(kernels, all.after(i, columns), as_matrix(matrix_of(stack, i)), columns);
  }
}

void transform_in_bands(const Kernels& kernels, const Tensor& source, const WinogradFilters& filters,
                        PoolHandle& pool) {
  const int64_t count = source.shape().back();
  pool.run(ceil_quotient(count, WinogradFilters::kBand), [&](int64_t band, int /*thread*/) {
    const int64_t first = band * WinogradFilters::kBand;
    transform_filters(kernels, as_matrix(source).from(0, first), filters, first,
                      std::min(WinogradFilters::kBand, count - first));
  });
}

}  // namespace

int64_t stored_size(const Plan& plan, const WeightBuffer& buffer) {
  const ir::Type& type = buffer.weight.type;
  switch (buffer.layout) {
    case Layout::kDense:
    case Layout::kGroupsInLanes: return round_up(type.size_in_bytes().constant_term(), 64);
    case Layout::kPanels:
      return round_up(as_stack(type)[0] * panels_of(plan, type).size_in_bytes(as_stack(type)[2]), 64);
    case Layout::kBytes:
    case Layout::kFiveBits:
    case Layout::kNibbles:
      return round_up(as_stack(type)[0] * integer_panels_of(plan, buffer).word_count(as_stack(type)[2]) * 4, 64);
    default: return winograd_filters(plan, buffer).size_in_bytes(as_stack(type)[2]);
  }
}

void store(const Plan& plan, const WeightBuffer& buffer, const Tensor& elements, const Bytes& memory,
           PoolHandle& pool) {
  switch (buffer.layout) {
    case Layout::kDense: copy_in_pieces(elements, memory, pool); break;
    case Layout::kPanels:
      pack_in_pieces(plan.kernels, elements, panels_of(plan, buffer.weight.type, memory.data()), pool);
      break;
    case Layout::kBytes:
    case Layout::kFiveBits:
    case Layout::kNibbles:
      pack_in_pieces(plan.kernels, elements, integer_panels_of(plan, buffer, memory.data()), pool);
      break;
    case Layout::kGroupsInLanes: {
      const Tensor target = groups_in_lanes(plan, buffer.weight.type, memory);
      target.copy_from(elements.reshaped(target.shape()));
      break;
    }
    default: transform_in_bands(plan.kernels, elements, winograd_filters(plan, buffer, memory.data()), pool);
  }
}

Tensor read_stored(const Plan& plan, const WeightBuffer& buffer, const Bytes& memory) {
  const ir::Type& type = buffer.weight.type;
  const Extents shape = ir::static_sizes(type.shape);
  if (buffer.layout == Layout::kDense) return {type.dtype, shape, memory};
  if (buffer.layout == Layout::kGroupsInLanes) return groups_in_lanes(plan, type, memory).reshaped(shape);
  // Most weights were transposed before packing, and this order makes the original dense again.
  const int last = static_cast<int>(shape.size()) - 1;
  const ir::Axes order = ir::moving_order(last + 1, last, last - 1);
  Tensor stack = Tensor::uninitialized(type.dtype, ir::permuted(shape, order)).permuted(order);
  if (buffer.layout == Layout::kPanels) {
    unpack_all(plan.kernels, panels_of(plan, type, memory.data()), stack);
  } else {
    unpack_all(plan.kernels, integer_panels_of(plan, buffer, memory.data()), stack);
  }
  return stack;
}

Tensor owned_copy(const Tensor& source, PoolHandle& pool) {
  Tensor copy = Tensor::uninitialized(source.dtype(), source.shape());
  copy_in_pieces(source, copy.bytes(), pool);
  return copy;
}

}  // namespace lowbeam::cpu
