#include "writers/mlir/linalg/convolution.h"

#include "base/text.h"
#include "ir/shapes.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

bool is_depthwise(ir::Value node) {
  const int groups = node.as<ir::Convolution>()->groups;
  return groups > 1 && node.input(0).size(1) == groups && node.size(1) == groups;
}

TensorValue padded(Function& f, const TensorValue& x, const ir::Sliding& window) {
  ir::Type type = x.type;
  for (size_t i = 0; i < window.before.size(); ++i) {
    type.shape[2 + i] = type.shape[2 + i] + window.before[i] + window.after[i];
  }
  if (type == x.type) return x;
  const auto amounts = [](const ir::Axes& spatial) { return "[0, 0, " + bracketed(spatial).substr(1); };
  const std::string zero = f.op("arith.constant {}", literal({type.dtype, 0}));
  const std::string indices =
      join(ir::all_axes(static_cast<int>(type.shape.size())), [&](int /*axis*/) { return f.new_name() + ": index"; });
  return {
      f.op("tensor.pad {} low{} high{} {{ ^bb0({}): tensor.yield {} : {} }} : {} to {}", x.name, amounts(window.before),
           amounts(window.after), indices, zero, type_text(type.dtype), type_text(x.type), type_text(type)),
      type};
}

}  // namespace

bool has_named_convolution(ir::Value node) {
  return node.rank() <= 5 && is_float(node.dtype()) && ir::is_static(node.input(1).shape()) &&
         (node.as<ir::Convolution>()->groups == 1 || is_depthwise(node));
}

TensorValue convolve(Function& f, ir::Value node, TensorValue x, const TensorValue& weight) {
  constexpr std::array kPlain = {"conv_1d_ncw_fcw", "conv_2d_nchw_fchw", "conv_3d_ncdhw_fcdhw"};
  constexpr std::array kDepthwise = {"depthwise_conv_1d_ncw_cw", "depthwise_conv_2d_nchw_chw",
                                     "depthwise_conv_3d_ncdhw_cdhw"};
  const ir::Sliding& window = node.as<ir::Convolution>()->window;
  const auto dense = [](const ir::Axes& numbers) {
    return fmt::format("dense<{}> : tensor<{}xi64>", bracketed(numbers), numbers.size());
  };
  x = padded(f, x, window);
  const TensorValue filters =
      is_depthwise(node) ? reshape(f, weight, ir::without_axes(weight.type.shape, {1})) : weight;
  const TensorValue zeros = f.filled({node.dtype(), 0}, node.shape());
  return {
      f.op("linalg.{0} {{dilations = {1}, strides = {2}}} ins({3}, {4} : {5}, {6}) outs({7} : {8}) -> {8}",
           (is_depthwise(node) ? kDepthwise : kPlain).at(node.rank() - 3), dense(window.dilation), dense(window.stride),
           x.name, filters.name, type_text(x.type), type_text(filters.type), zeros.name, type_text(zeros.type)),
      node.type()};
}

}  // namespace lowbeam::mlir::linalg
