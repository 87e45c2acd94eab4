#pragma once

#include <optional>

#include "writers/common/size_emitter.h"
#include "writers/onnx/graph.h"

namespace lowbeam::onnx {

/// Emits sizes as int64 tensors of shape [1], which are concatenated to form shapes.
///
/// ONNX has no assertion. So the checks pass along a token, which is [1] while all conditions hold. Each check gathers
/// from the token at an index that is out of range unless its condition holds. The runtime's error quotes the name of
/// that node, so the name is the message.
class Sizes : public writers::SizeEmitter<Id> {
 public:
  Sizes(const writers::Program& program, Graph& graph) : SizeEmitter(program), graph_(graph) {}

  Id shape(const ir::Shape& sizes);
  Id scalar(ir::Expr size);

  /// The token after all checks so far. A loop that has checks must carry it.
  Id token() { return token_ ? *token_ : constant(1); }
  void set_token(Id token) { token_ = token; }

  /// Returns `result`, whose shape is `sizes`, with a data dependence on the checks, so that no optimizer removes them
  /// as dead code.
  Id after_checks(Id result, const ir::Shape& sizes);

 private:
  Id constant(int64_t value) override { return graph_.integers({value}); }
  Id size_of_input(size_t input, size_t axis) override;
  Id apply(BinaryKind kind, const Id& a, const Id& b) override;
  void require(const Id& condition, const ir::Origin& origin, const std::string& message) override;

  Graph& graph_;
  std::optional<Id> token_;
};

}  // namespace lowbeam::onnx
