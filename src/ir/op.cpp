#include "ir/op.h"

#include "base/hash.h"

namespace lowbeam::ir {
namespace {

template <class... Ops>
bool holds(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

template <class Attribute>
void hash_attribute(size_t& seed, const Attribute& attribute) {
  if constexpr (OneOf<Attribute, Shape, Axes>) {
    for (const auto& item : attribute) hash_into(seed, item);
  } else if constexpr (OneOf<Attribute, Type>) {
    hash_attribute(seed, attribute.shape);
  } else if constexpr (OneOf<Attribute, Scalar>) {
    hash_into(seed, attribute.to_double());
  } else {
    hash_into(seed, attribute);
  }
}

}  // namespace

bool is_composite(const Op& op) {
  return std::visit([]<class T>(const T& /*op*/) { return CompositeOp<T>; }, op);
}

bool is_vision(const Op& op) {
  return std::visit([]<class T>(const T& /*op*/) { return VisionOp<T>; }, op);
}

bool is_linalg(const Op& op) {
  return std::visit([]<class T>(const T& /*op*/) { return LinalgOp<T>; }, op);
}

bool is_high_level(const Op& op) {
  return std::visit([]<class T>(const T& /*op*/) { return HighLevelOp<T>; }, op);
}

bool is_control(const Op& op) {
  return std::visit([]<class T>(const T& /*op*/) { return ControlOp<T>; }, op);
}

bool is_always_kept(const Op& op) { return holds<Input, BindSize, Loop>(op); }

bool is_view(const Op& op) { return holds<Reshape, Permute, Broadcast, Slice>(op); }

bool is_elementwise(const Op& op) { return holds<Unary, Binary, Cast, Bitcast, Select, Gelu>(op); }

bool is_quantize_or_dequantize(const Op& op) { return holds<Quantize, Dequantize>(op); }

bool is_quantization(const Op& op) { return holds<Quantize, Dequantize, RoundRows>(op); }

bool is_update(const Op& op) { return holds<Scatter, WriteCache>(op); }

bool is_for_decoders(const Op& op) { return holds<CausalAttention, WriteCache, PagedAttention>(op); }

bool is_matmul(const Op& op) { return holds<MatMul, Linear, PatchMatMul, GroupedMatMul>(op); }

std::string_view name_of(const Op& op) {
  return std::visit(
      []<class T>(const T& held) {
        if constexpr (OneOf<T, Unary, Binary>) {
          return lowbeam::name_of(held.kind);
        } else {
          return T::kName;
        }
      },
      op);
}

size_t hash_of(const Op& op) {
  size_t seed = op.index();
  const auto mix = [&](std::string_view /*name*/, const auto& attribute) { hash_attribute(seed, attribute); };
  std::visit([&](const auto& held) { held.fields(held, mix); }, op);
  return seed;
}

}  // namespace lowbeam::ir
