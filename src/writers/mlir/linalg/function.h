#pragma once

#include <fmt/core.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "writers/common/program.h"
#include "writers/common/size_emitter.h"

namespace lowbeam::mlir::linalg {

/// An SSA value of tensor type.
struct TensorValue {
  std::string name;
  ir::Type type;
};

/// An operand of a `linalg.generic` with its indexing map: for each axis, the loop that indexes it, or -1 for index 0.
struct Access {
  TensorValue tensor;
  std::vector<int> loops;
};

/// Builds the text of `@main`. It also emits sizes, as values of type `index`.
class Function : public writers::SizeEmitter<std::string> {
 public:
  /// Receives an element of each operand and then of the result, and returns the element to yield.
  using Body = std::function<std::string(std::span<const std::string>)>;
  /// The same, for several results.
  using Bodies = std::function<std::vector<std::string>(std::span<const std::string>)>;

  explicit Function(const writers::Program& program);

  const std::vector<TensorValue>& arguments() const { return arguments_; }

  /// Appends `%N = ...`, and returns `%N`. Do not emit sizes inside a `Body`: they would not be visible after it.
  template <class... Args>
  std::string op(fmt::format_string<Args...> format, Args&&... args) {
    return define(fmt::format(format, std::forward<Args>(args)...));
  }
  void statement(const std::string& text);
  std::string new_name() { return fmt::format("%{}", names_++); }

  /// Returns a literal for a static size, and otherwise the name of an `index`. Slices and reshapes take either.
  std::string number_or_size(ir::Expr size) { return size.is_constant() ? size.str() : (*this)(size); }
  TensorValue empty(const ir::Type& type);
  TensorValue filled(Scalar value, const ir::Shape& shape);
  /// The same elements under a type that differs only in which sizes are static.
  TensorValue cast(const TensorValue& tensor, const ir::Type& type);
  /// Loops that do not index the result are reductions.
  TensorValue generic(int loop_count, const std::vector<Access>& operands, const Access& result, const Body& body);
  std::vector<TensorValue> generic(int loop_count, const std::vector<Access>& operands,
                                   const std::vector<Access>& results, const Bodies& body);

  /// Stops the call here if a check has failed since the last guard. This works even if the compiler strips
  /// `cf.assert`, because a failed guard allocates more memory than any machine has.
  void guard();

  /// Emits an `scf.while` whose condition is the first value, and returns the final values.
  std::vector<TensorValue> loop(
      const std::vector<TensorValue>& initial,
      const std::function<std::vector<TensorValue>(const std::vector<TensorValue>&)>& emit_iteration);

  std::string finish(std::vector<TensorValue> results) &&;

  /// The source location of the operations that are emitted next.
  ir::Origin origin;

 private:
  std::string define(const std::string& operation);
  /// Returns the same elements with a data dependence on the guards so far, so that those are not dead code.
  TensorValue after_guards(const TensorValue& tensor);
  std::vector<TensorValue> renamed(std::vector<TensorValue> values);

  std::string constant(int64_t value) override;
  std::string size_of_input(size_t input, size_t axis) override;
  std::string apply(BinaryKind kind, const std::string& a, const std::string& b) override;
  void require(const std::string& condition, const ir::Origin& source, const std::string& message) override;

  std::vector<TensorValue> arguments_;
  std::string text_;
  /// The `i1` that says whether all checks since the last guard have passed, or empty if there were none.
  std::string passed_;
  /// A true `i1` that is threaded through each guard of the innermost loop or of the function; empty without guards.
  std::string token_;
  int names_ = 0;
  bool is_in_body_ = false;
};

/// Reshapes with `tensor.collapse_shape` and `tensor.expand_shape`, on the smallest groups of axes of equal size.
TensorValue reshape(Function& function, const TensorValue& tensor, const ir::Shape& shape);

}  // namespace lowbeam::mlir::linalg
