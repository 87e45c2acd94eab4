#pragma once

#include <algorithm>
#include <unordered_map>

#include "base/elementwise.h"
#include "ir/signature.h"

namespace lowbeam::emit {

/// Turns size expressions into a target's integer arithmetic on the shapes of the inputs, each of them once.
template <class Handle>
class SizeEmitter {
 public:
  explicit SizeEmitter(const ir::Graph& graph) : signature_(graph) {}
  virtual ~SizeEmitter() = default;

  Handle operator()(sym::Expr size) {
    if (const auto known = emitted_.find(size); known != emitted_.end()) return known->second;
    const Handle handle = compute(size);
    emitted_.emplace(size, handle);
    return handle;
  }

  /// Gives a symbol that depends on the data its value.
  void bind(sym::Expr symbol, Handle handle) { emitted_.emplace(symbol, std::move(handle)); }

  /// Whether all of its symbols have values here.
  bool knows(sym::Expr size) const {
    return std::ranges::all_of(sym::symbols_in(size), [this](const sym::Atom* symbol) {
      return signature_.source_of(symbol) != nullptr || emitted_.contains(symbol->expr());
    });
  }

  /// Calls `emit`, and forgets the sizes that it made, as they cannot be seen outside the body of a loop.
  void in_scope(const std::function<void()>& emit) {
    auto outer = emitted_;
    emit();
    emitted_ = std::move(outer);
  }

 protected:
  virtual Handle constant(int64_t value) = 0;
  virtual Handle size_of_input(size_t input, size_t axis) = 0;
  /// Add, sub, mul, div (cut towards zero), min, max, and equal and less, which give 0 or 1.
  virtual Handle apply(BinaryKind kind, const Handle& a, const Handle& b) = 0;

 private:
  using Kind = sym::Atom::Kind;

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
    Handle cut = on(BinaryKind::kDiv, a, b);
    if (a.range().min >= 0 && b.range().min >= 0) return cut;
    // Cutting rounded up where the remainder and the divisor differ in sign.
    const Handle rest = apply(BinaryKind::kSub, (*this)(a), apply(BinaryKind::kMul, cut, (*this)(b)));
    const Handle product = apply(BinaryKind::kMul, rest, (*this)(b));
    return apply(BinaryKind::kSub, cut, apply(BinaryKind::kLess, product, (*this)(0)));
  }

  Handle solve(const sym::Atom& symbol) {
    const ir::Signature::Source& source = *signature_.source_of(&symbol);
    Handle size = size_of_input(source.input, source.axis);
    if (source.rest != 0) size = apply(BinaryKind::kSub, size, (*this)(source.rest));
    return source.coefficient == 1 ? size : apply(BinaryKind::kDiv, size, (*this)(source.coefficient));
  }

  ir::Signature signature_;
  std::unordered_map<sym::Expr, Handle> emitted_;
};

}  // namespace lowbeam::emit
