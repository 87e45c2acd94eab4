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

/// A tensor as a `linalg.generic` indexes it: for each of its axes, a loop, or -1 for index 0.
struct Access {
  TensorValue tensor;
  std::vector<int> loops;
};

/// The text of `@main`, as it grows. It is also the emitter of sizes, which are values of type `index`.
class Function : public writers::SizeEmitter<std::string> {
 public:
  /// Gets the elements of the operands, and then the result's; gives the element to yield.
  using Body = std::function<std::string(std::span<const std::string>)>;
  /// The same, for several results.
  using Bodies = std::function<std::vector<std::string>(std::span<const std::string>)>;

  explicit Function(const writers::Program& program);

  const std::vector<TensorValue>& arguments() const { return arguments_; }

  /// Appends `%N = ...`, and gives `%N`. Sizes cannot be asked for inside a body: they would not be seen after it.
  template <class... Args>
  std::string op(fmt::format_string<Args...> format, Args&&... args) {
    return define(fmt::format(format, std::forward<Args>(args)...));
  }
  void statement(const std::string& text);
  std::string new_name() { return fmt::format("%{}", names_++); }

  /// A number, or the name of an `index`, as slices and reshapes take either.
  std::string number_or_size(ir::Expr size) { return size.is_constant() ? size.str() : (*this)(size); }
  TensorValue empty(const ir::Type& type);
  TensorValue filled(Scalar value, const ir::Shape& shape);
  /// The same elements under a type that differs only in which sizes are static.
  TensorValue cast(const TensorValue& tensor, const ir::Type& type);
  /// Loops that do not index the result are reductions.
  TensorValue generic(int loop_count, const std::vector<Access>& operands, const Access& result, const Body& body);
  std::vector<TensorValue> generic(int loop_count, const std::vector<Access>& operands,
                                   const std::vector<Access>& results, const Bodies& body);

  /// Stops the call here if a check has failed since the last guard, even where the consumer has stripped its
  /// `cf.assert`: it then asks for more memory than any machine has.
  void guard();

  /// An `scf.while`, whose condition is the first value. Gives the last values.
  std::vector<TensorValue> loop(
      const std::vector<TensorValue>& initial,
      const std::function<std::vector<TensorValue>(const std::vector<TensorValue>&)>& emit_iteration);

  std::string finish(std::vector<TensorValue> results) &&;

  /// Operations from now on come from here.
  ir::Origin origin;

 private:
  std::string define(const std::string& operation);
  /// The same elements, but they depend on the guards so far, which are then not dead code.
  TensorValue after_guards(const TensorValue& tensor);
  std::vector<TensorValue> renamed(std::vector<TensorValue> values);

  std::string constant(int64_t value) override;
  std::string size_of_input(size_t input, size_t axis) override;
  std::string apply(BinaryKind kind, const std::string& a, const std::string& b) override;
  void require(const std::string& condition, const ir::Origin& source, const std::string& message) override;

  std::vector<TensorValue> arguments_;
  std::string text_;
  /// Whether all checks since the last guard have passed; empty if there were none.
  std::string passed_;
  /// An `i1` that is true, and that comes through each guard of the innermost loop, or of the function; empty if there
  /// is none.
  std::string token_;
  int names_ = 0;
  bool is_in_body_ = false;
};

/// By `tensor.collapse_shape` and `tensor.expand_shape`, on the smallest groups of axes that have equal sizes.
TensorValue reshape(Function& function, const TensorValue& tensor, const ir::Shape& shape);

}  // namespace lowbeam::mlir::linalg
