// Parts of a model, as models of their own.
#pragma once

#include <span>
#include <vector>

#include "api/model.h"
#include "ir/loops.h"

namespace lowbeam::check {

/// A model, and the value of each of its operations in one call, by the reference evaluator.
class Recording {
 public:
  Recording(const Model& model, std::span<const Tensor> inputs);

  /// The nodes outside loops that do something: not so inputs, constants, broadcasts, or weights and their views.
  const std::vector<ir::Value>& operations() const { return operations_; }
  std::vector<Tensor> values_of(const std::vector<ir::Value>& operations) const { return values_.of(operations); }

  /// The operations that one reads, directly or through a broadcast.
  std::vector<ir::Value> operands_of(ir::Value operation) const;

  /// The model, with these operations as its outputs. Its samples are the call's inputs.
  Model up_to(const std::vector<ir::Value>& outputs) const;

  /// Just these operations, the last of which is the output. Its samples are the values that they read. Nothing if
  /// they involve a loop, or a size that depends on data.
  std::optional<Model> only(const std::vector<ir::Value>& operations) const;

 private:
  const Model& model_;
  std::vector<Tensor> inputs_;
  std::vector<ir::Value> operations_;
  ir::PerValue<bool> is_operation_;
  ir::PerValue<Tensor> values_;
};

}  // namespace lowbeam::check
