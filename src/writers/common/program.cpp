#include "writers/common/program.h"

#include <algorithm>

#include "base/checked.h"
#include "passes/pipeline.h"
#include "reference/evaluate.h"
#include "writers/common/checks.h"

namespace lowbeam::writers {

std::string UniqueNames::take(const std::string& wanted) {
  std::string name = wanted;
  while (!repeats_.emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
  return name;
}

Program::Program(const ir::Graph& imported, const ir::Weights& weights, const passes::Target& target)
    : Program(passes::optimize_and_prepare(with_checks(imported, weights), target), weights) {}

Program::Program(passes::PreparedGraph parts, const ir::Weights& weights)
    : graph_(std::move(parts.main)),
      preparation_(std::move(parts.preparation)),
      prepared_(reference::evaluate(preparation_, {}, weights)),
      bounds_(graph_, [this](ir::Value node) { return weight(node); }) {
  drop_passed_checks(graph_, bounds_);
}

void Program::replace_graph(ir::Graph graph) {
  graph_ = std::move(graph);
  bounds_ = Bounds(graph_, [this](ir::Value node) { return weight(node); });
}

const Tensor& Program::weight(ir::Value node) const {
  return prepared_[passes::prepared_index(*node.as<ir::Weight>())];
}

std::string Program::weight_name(ir::Value node) const {
  return passes::rearranged_weight(preparation_.outputs[passes::prepared_index(*node.as<ir::Weight>())])
      .value_or("folded");
}

void stream_elements(const Tensor& tensor, const std::function<void(std::string_view)>& write) {
  constexpr int64_t kPieceBytes = 2 << 20;
  if (tensor.count() == 0) return;
  const Tensor source = tensor.is_dense() ? tensor.reshaped({tensor.count()}) : tensor;
  const int64_t size = source.shape()[0];
  // Enough rows for a transposed source to be read in whole cache lines.
  const int64_t length = round_up(ceil_quotient(kPieceBytes, source.dense_size() / size), 32);
  for (int64_t start = 0; start < size; start += length) {
    const Tensor piece = source.sliced(0, start, std::min(length, size - start));
    write(piece.dense().bytes().text());
    if (piece.is_dense()) piece.bytes().give_back_pages();
  }
  tensor.bytes().give_back_pages();
}

bool only_moves_unit_axes(ir::Value reshape) {
  ir::Shape before = reshape.input().shape();
  ir::Shape after = reshape.shape();
  std::erase(before, 1);
  std::erase(after, 1);
  return before == after;
}

}  // namespace lowbeam::writers
