#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/elementwise.h"
#include "base/text.h"
#include "ir/signature.h"
#include "writers/common/program.h"

namespace lowbeam::writers {

/// Emits size expressions as a target's integer arithmetic on the shapes of the inputs, each expression once. It also
/// emits the checks that `ir::Signature` and `ir::SizeBinder` make for an engine.
template <class Handle>
class SizeEmitter {
 public:
  explicit SizeEmitter(const Program& program) : program_(program), signature_(program.graph()) {}
  virtual ~SizeEmitter() = default;

  Handle operator()(sym::Expr size) {
    if (const auto known = emitted_.find(size); known != emitted_.end()) return known->second;
    const Handle handle = compute(size);
    emitted_.emplace(size, handle);
    return handle;
  }

  /// Emits checks that the inputs' sizes are in range, that their axes agree, and that the requirements on them hold.
  void check_inputs() {
    const ir::Graph& graph = program_.graph();
    for (const sym::Atom* symbol : ir::symbols_of(graph)) {
      const ir::Signature::Source& source = *signature_.source_of(symbol);
      const bool is_whole_axis = source.coefficient == 1 && source.rest == 0;
      if (symbol->range.min > 0 || !is_whole_axis) check_min(*symbol, {});
      check_max(*symbol, {});
    }
    for (size_t input = 0; input < graph.inputs.size(); ++input) {
      for (size_t axis = 0; axis < graph.inputs[input].shape().size(); ++axis) check_axis(input, axis);
    }
    check(ir::requirements_on_inputs(graph));
  }

  /// Gives the symbol of a `BindSize` node its value, and emits the checks that were waiting for that symbol.
  void bind(ir::Value binder, Handle value) {
    const sym::Atom& symbol = *binder.as<ir::BindSize>()->symbol.as_atom();
    emitted_.emplace(symbol.expr(), std::move(value));
    const Bounds& bounds = program_.bounds();
    if (!bounds.is_within(binder.input(), symbol.range.min, sym::kUnbounded)) check_min(symbol, binder.origin());
    if (!bounds.is_within(binder.input(), -sym::kUnbounded, symbol.range.max)) check_max(symbol, binder.origin());
    check(ir::requirements_after(program_.graph(), binder));
  }

  /// Calls `emit`, and then forgets the sizes that it emitted, since they are not visible outside the body of a loop.
  void in_scope(const std::function<void()>& emit) {
    auto outer = emitted_;
    emit();
    emitted_ = std::move(outer);
  }

 protected:
  virtual Handle constant(int64_t value) = 0;
  virtual Handle size_of_input(size_t input, size_t axis) = 0;
  /// Must support add, sub, mul, div (truncating), min, max, equal and less. The comparisons give 0 or 1.
  virtual Handle apply(BinaryKind kind, const Handle& a, const Handle& b) = 0;
  /// Makes the call fail with the message if `condition` is 0.
  virtual void require(const Handle& condition, const ir::Origin& origin, const std::string& message) = 0;

 private:
  using Kind = sym::Atom::Kind;

  static std::string unmet(const std::string& condition) { return "the sizes must satisfy " + printable(condition); }

  // As `sym::Expr`s, these two conditions would simplify to true, by the very range that they check.
  void check_min(const sym::Atom& symbol, const ir::Origin& origin) {
    if (symbol.range.min <= -sym::kUnbounded) return;
    require(on(BinaryKind::kLess, symbol.range.min - 1, symbol.expr()), origin,
            unmet(fmt::format("{} >= {}", symbol.text, symbol.range.min)));
  }

  void check_max(const sym::Atom& symbol, const ir::Origin& origin) {
    if (symbol.range.max == sym::kUnbounded) return;
    require(on(BinaryKind::kLess, symbol.expr(), symbol.range.max + 1), origin,
            unmet(fmt::format("{} <= {}", symbol.text, symbol.range.max)));
  }

  /// Runtimes check static sizes themselves, and an axis always agrees with a symbol that is read directly from it.
  void check_axis(size_t input, size_t axis) {
    const ir::Input& declared = signature_.inputs()[input];
    const sym::Expr size = declared.type.shape[axis];
    const auto is_read_here = [&](const sym::Atom* symbol) {
      const ir::Signature::Source& source = *signature_.source_of(symbol);
      return source.input == input && source.axis == axis && source.coefficient == 1;
    };
    if (size.is_constant() || std::ranges::any_of(sym::symbols_in(size), is_read_here)) return;
    const Handle actual = size_of_input(input, axis);
    require(apply(BinaryKind::kEqual, actual, (*this)(size)), {},
            fmt::format("axis {} of input {} must be {}", axis, in_quotes(declared.name), printable(size.str())));
  }

  void check(const std::vector<ir::Requirement>& requirements) {
    for (const auto& [condition, origin, reason] : requirements) {
      require((*this)(condition), origin,
              reason.empty() ? unmet(condition.str()) : origin.str() + ": " + printable(reason));
    }
  }

  Handle on(BinaryKind kind, sym::Expr a, sym::Expr b) {
    const Handle left = (*this)(a);
    return apply(kind, left, (*this)(b));
  }

  Handle compute(sym::Expr size) {
    if (size.is_constant()) return constant(size.constant_term());
    if (const sym::Atom* atom = size.as_atom()) return atom->is_symbol() ? solve(*atom) : compute(*atom);
    if (size.constant_term() != 0) return on(BinaryKind::kAdd, size - size.constant_term(), size.constant_term());
    sym::Term last = size.terms().back();
    if (size.terms().size() > 1) {
      return on(BinaryKind::kAdd, size - sym::Expr::from_terms({last}), sym::Expr::from_terms({last}));
    }
    if (last.coefficient != 1) {
      return on(BinaryKind::kMul, sym::Expr::from_terms({{1, last.factors}}), last.coefficient);
    }
    const sym::Expr factor = last.factors.back()->expr();
    last.factors.pop_back();
    return on(BinaryKind::kMul, sym::Expr::from_terms({last}), factor);
  }

  Handle compute(const sym::Atom& atom) {
    switch (atom.kind) {
      case Kind::kMin: return on(BinaryKind::kMin, atom.left, atom.right);
      case Kind::kMax: return on(BinaryKind::kMax, atom.left, atom.right);
      case Kind::kEqual: return on(BinaryKind::kEqual, atom.left, atom.right);
      case Kind::kLess: return on(BinaryKind::kLess, atom.left, atom.right);
      case Kind::kFloorDiv: return floor_quotient(atom.left, atom.right);
      default: break;
    }
    const Handle quotient = floor_quotient(atom.left, atom.right);
    const Handle multiple = apply(BinaryKind::kMul, quotient, (*this)(atom.right));
    return apply(BinaryKind::kSub, (*this)(atom.left), multiple);
  }

  Handle floor_quotient(sym::Expr a, sym::Expr b) {
    Handle truncated = on(BinaryKind::kDiv, a, b);
    if (a.range().min >= 0 && b.range().min >= 0) return truncated;
    // Truncation rounded up if the remainder and the divisor differ in sign.
    const Handle rest = apply(BinaryKind::kSub, (*this)(a), apply(BinaryKind::kMul, truncated, (*this)(b)));
    const Handle product = apply(BinaryKind::kMul, rest, (*this)(b));
    return apply(BinaryKind::kSub, truncated, apply(BinaryKind::kLess, product, (*this)(0)));
  }

  Handle solve(const sym::Atom& symbol) {
    const ir::Signature::Source& source = *signature_.source_of(&symbol);
    Handle size = size_of_input(source.input, source.axis);
    if (source.rest != 0) size = apply(BinaryKind::kSub, size, (*this)(source.rest));
    return source.coefficient == 1 ? size : apply(BinaryKind::kDiv, size, (*this)(source.coefficient));
  }

  const Program& program_;
  ir::Signature signature_;
  std::unordered_map<sym::Expr, Handle> emitted_;
};

}  // namespace lowbeam::writers
