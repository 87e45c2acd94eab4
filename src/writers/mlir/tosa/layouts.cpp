#include "writers/mlir/tosa/layouts.h"

namespace lowbeam::mlir::tosa {

ir::PerValue<ir::Axes> choose_orders(const ir::Graph& graph) {
  ir::PerValue<ir::Axes> orders(graph);
  for (const ir::Value node : graph.nodes) {
    ir::Axes& order = orders[node] = ir::all_axes(node.rank());
    if (node.is<ir::Convolution>() || node.is<ir::Pool>()) order = ir::to_channels_last(node.rank());
    if (const auto* permute = node.as<ir::Permute>()) order = places_of(orders[node.input()], permute->order);
    const bool takes_any = ir::is_elementwise(node.op()) || ir::is_quantize_or_dequantize(node.op()) ||
                           node.is<ir::Broadcast>() || node.is<ir::Slice>() || node.is<ir::Concat>() ||
                           node.is<ir::Reduce>();
    if (!takes_any) continue;
    const auto moved = std::ranges::find_if(node.inputs(), [&](ir::Value input) { return orders[input] != order; });
    if (moved != node.inputs().end()) order = orders[*moved];
  }
  return orders;
}

}  // namespace lowbeam::mlir::tosa
