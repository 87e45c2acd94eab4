#include "sym/intern.h"

#include <mutex>
#include <tuple>
#include <unordered_set>

#include "base/error.h"
#include "base/hash.h"

namespace lowbeam::sym {
namespace {

/// Far beyond any real model; it stops a hostile file from growing expressions exponentially.
constexpr size_t kMaxTextLength = 1 << 14;

struct Identity {
  size_t operator()(const Atom& atom) const { return std::hash<std::string>{}(atom.text); }
  size_t operator()(const Sum& sum) const {
    size_t seed = 0;
    for (const Term& term : sum.terms) {
      hash_into(seed, term.coefficient);
      for (const Atom* factor : term.factors) hash_into(seed, factor);
    }
    return seed;
  }
  bool operator()(const Atom& a, const Atom& b) const {
    return a.kind == b.kind && a.left == b.left && a.right == b.right && a.range == b.range && a.text == b.text;
  }
  bool operator()(const Sum& a, const Sum& b) const { return a.terms == b.terms; }
};

template <class T>
const T* intern(T value) {
  static std::mutex mutex;
  // Never destroyed: expressions may outlive static objects.
  static auto& table = *new std::unordered_set<T, Identity, Identity>;
  const std::lock_guard lock(mutex);
  return &*table.insert(std::move(value)).first;
}

}  // namespace

const Sum* intern_sum(std::vector<Term> terms) {
  Range range = Range::exactly(0);
  for (const Term& term : terms) {
    Range product = Range::exactly(term.coefficient);
    for (const Atom* factor : term.factors) product = product * factor->range;
    range = range + product;
  }
  return intern(Sum{std::move(terms), range});
}

Expr intern_symbol(std::string name, Range range) {
  return intern(Atom{Atom::Kind::kSymbol, 0, 0, range, std::move(name)})->expr();
}

Expr intern_operation(Atom::Kind kind, Expr left, Expr right, Range range) {
  if (range.min == range.max) return range.min;
  std::string text = operation_text(kind, left, right);
  if (text.size() > kMaxTextLength) fail("a size expression is longer than {} characters", kMaxTextLength);
  return intern(Atom{kind, left, right, range, std::move(text)})->expr();
}

bool precedes(const Atom* a, const Atom* b) {
  return a != b && std::tie(a->kind, a->text, a) < std::tie(b->kind, b->text, b);
}

}  // namespace lowbeam::sym
