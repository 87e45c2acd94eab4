#pragma once

#include "aten/item.h"

namespace lowbeam::aten {

/// The call that a rule is importing, for the few rules that need more than their arguments' values.
class Site {
 public:
  /// The memory behind a tensor.
  struct Storage {
    /// All of it, as a vector.
    Array elements;
    /// Where the tensor starts in it.
    Expr offset;
    /// What the program's own offsets count from, less where `elements` starts.
    Expr origin;
  };

  virtual ~Site() = default;

  virtual Builder& builder() = 0;

  /// How many results the program records, or how many tensors if its result is a list.
  virtual int64_t result_count() const = 0;
  /// The recorded type of each result; an int counts as an int64 of rank 0.
  virtual std::vector<ir::Type> result_types() = 0;
  /// Of a complex result, that of its parts.
  virtual DType result_dtype() const = 0;
  /// The recorded value of a result that is an int or a bool.
  virtual Expr result_size() = 0;

  // Of the first argument of a view operator.
  virtual Expr offset_of(Array self) = 0;
  virtual Storage storage(Array self) = 0;

  /// Throws unless the first argument was exported contiguous, and from the start of its memory.
  virtual void require_plain_layout() const = 0;

  /// Writes to the argument of this parameter.
  virtual void overwrite(std::string_view parameter, Array value) = 0;

  /// An int64 of rank 0 that differs from one call of the model to the next, and from one use to the next.
  virtual Array random_key() = 0;
};

}  // namespace lowbeam::aten
