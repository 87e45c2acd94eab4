#include "support/decoders.h"

#include "ir/indexing.h"
#include "support/graphs.h"

namespace lowbeam::testing {

Model tiny_decoder() {
  const Graph graph = build([](Builder& b) {
    const Expr count = Expr::symbol("tokens", {1, sym::kUnbounded});
    const auto embedded = [&](const std::string& name, int64_t rows) {
      const ir::Array ids(b, b.input(name, {kI64, {count}}));
      return ir::gather({b, b.weight(name + ".table", {kF32, {rows, 16}})}, {ids});
    };
    ir::Array x = embedded("tokens", kTinyVocabulary);
    x = x + embedded("positions", 256);
    for (const int window : {0, 20}) {
      const std::string layer = std::to_string(window);
      const auto heads = [&](const char* name, int64_t number) {
        return b.reshape(linear(b, x, layer + name, 8 * number), {count, number, 8});
      };
      const Value mixed =
          b.emit(ir::CausalAttention{.scale = 0.02, .window = window}, {heads("q", 4), heads("k", 2), heads("v", 2)});
      x = sin(x + x.sibling(linear(b, b.reshape(mixed, {count, 32}), layer + "out", 16)) / 8);
    }
    return std::vector{linear(b, x, "head", kTinyVocabulary)};
  });
  Random random(0);
  return {graph, random_weights(random, graph), "", {}};
}

}  // namespace lowbeam::testing
