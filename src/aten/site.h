#pragma once

#include <unordered_set>

#include "aten/item.h"

namespace lowbeam::aten {

/// What PyTorch records wrongly about data-dependent sizes, which the import therefore ignores.
struct Misrecords {
  /// The shapes of the tensors that have one of these sizes.
  std::unordered_set<Expr> shapes_with;
  /// The assertions of these conditions.
  std::unordered_set<Expr> assertions;
};

/// The call site that a rule is importing, for the few rules that need more than the values of their arguments.
class Site {
 public:
  /// The memory behind a tensor.
  struct Storage {
    /// The whole memory, as a vector.
    Array elements;
    /// The index in `elements` of the tensor's first element.
    Expr offset;
    /// Added to a storage offset of the program, this gives an index into `elements`.
    Expr origin;
  };

  virtual ~Site() = default;

  virtual Builder& builder() = 0;

  /// The number of results that the program records. Each tensor of a list counts as one.
  virtual int64_t result_count() const = 0;
  /// The recorded type of each result; an int counts as an int64 of rank 0.
  virtual std::vector<ir::Type> result_types() = 0;
  /// The recorded dtype of the first result. For a complex result, it is the dtype of the parts.
  virtual DType result_dtype() const = 0;
  /// The recorded value of a result that is an int or a bool.
  virtual Expr result_size() = 0;

  virtual Misrecords& misrecords() = 0;

  // For these two, `self` must be the first argument of a view operator.
  virtual Expr offset_of(Array self) = 0;
  virtual Storage storage(Array self) = 0;

  /// Throws unless the first argument was exported as contiguous, with a storage offset of 0.
  virtual void require_plain_layout() const = 0;

  /// Writes `value` to the tensor that was passed for `parameter`.
  virtual void overwrite(std::string_view parameter, Array value) = 0;

  /// The symbolic index of each `vmap` that the call is in, outermost first.
  virtual Arrays& vmap_indices() = 0;

  /// An int64 of rank 0 that differs for each use, and for each run of the model.
  virtual Array random_key() = 0;
};

}  // namespace lowbeam::aten
