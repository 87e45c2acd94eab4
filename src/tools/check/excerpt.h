// Parts of a model, as models of their own.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/model.h"

namespace lowbeam::check {

/// A model's operations, and the inputs of one call.
class Listing {
 public:
  Listing(const Model& model, std::span<const Tensor> inputs);

  /// The nodes outside loops that do something: not so inputs, constants, broadcasts, or weights and their views.
  const std::vector<ir::Value>& operations() const { return operations_; }

  /// The operations that one reads, directly or through a broadcast.
  std::vector<ir::Value> operands_of(ir::Value operation) const;

  /// The model, with these operations as its outputs. Its samples are the call's inputs.
  Model up_to(const std::vector<ir::Value>& outputs) const;

 protected:
  const Model& model_;
  std::vector<Tensor> inputs_;
  std::vector<ir::Value> operations_;
  ir::PerValue<bool> is_operation_;
};

/// Also has the value of each operation in that call, by the reference evaluator.
class Recording : public Listing {
 public:
  Recording(const Model& model, std::span<const Tensor> inputs);

  std::vector<Tensor> values_of(const std::vector<ir::Value>& operations) const { return values_.of(operations); }

  /// Just these operations, the last of which is the output. Its samples are the values that they read. Nothing if
  /// they involve a loop, or a size that depends on data.
  std::optional<Model> only(const std::vector<ir::Value>& operations) const;

 private:
  ir::PerValue<Tensor> values_;
};

}  // namespace lowbeam::check
