#include "sym/intern.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "base/hash.h"
#include "base/limits.h"
#include "sym/work_limit.h"

namespace lowbeam::sym {
namespace {

constexpr int64_t kCharactersPerStep = 32;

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
using Table = std::unordered_set<T, Identity, Identity>;

constinit std::mutex tables_mutex;
/// Created under the lock, and never destroyed, because expressions may outlive static objects.
template <class T>
constinit Table<T>* table = nullptr;

/// A fork waits for the lock. Otherwise the child could inherit it locked by a thread that does not exist there.
[[maybe_unused]] const int kForkGuard =
    pthread_atfork([] { tables_mutex.lock(); }, [] { tables_mutex.unlock(); }, [] { tables_mutex.unlock(); });

/// Charges `steps` to the work limit if the value is new.
template <class T>
const T* intern(T value, int64_t steps) {
  const std::lock_guard lock(tables_mutex);
  if (table<T> == nullptr) table<T> = new Table<T>;
  if (const auto known = table<T>->find(value); known != table<T>->end()) return &*known;
  WorkLimit::spend(steps);
  return &*table<T>->insert(std::move(value)).first;
}

Expr intern_atom(Atom atom) {
  const int64_t steps = 1 + std::ssize(atom.text) / kCharactersPerStep;
  return intern(std::move(atom), steps)->expr();
}

int64_t depth_of_parentheses(std::string_view text) {
  int64_t depth = 0;
  int64_t deepest = 0;
  for (const char c : text) deepest = std::max(deepest, depth += c == '(' ? 1 : c == ')' ? -1 : 0);
  return deepest;
}

}  // namespace

int64_t steps_in(std::span<const Term> terms) {
  int64_t steps = 0;
  for (const Term& term : terms) steps += 1 + std::ssize(term.factors);
  return steps;
}

const Sum* intern_sum(std::vector<Term> terms) {
  Range range = Range::exactly(0);
  int64_t length = 0;
  for (const Term& term : terms) {
    Range product = Range::exactly(term.coefficient);
    for (const Atom* factor : term.factors) {
      product = product * factor->range;
      length += std::ssize(factor->text);
    }
    range = range + product;
  }
  if (length > limits::kExpressionLength.max) limits::kExpressionLength.refuse("a size expression");
  const int64_t steps = steps_in(terms);
  return intern(Sum{std::move(terms), range}, steps);
}

Expr intern_symbol(std::string name, Range range) {
  limits::kNameLength.check(std::ssize(name), "the name of a size");
  return intern_atom({Atom::Kind::kSymbol, 0, 0, range, std::move(name)});
}

Expr intern_operation(Atom::Kind kind, Expr left, Expr right, Range range) {
  if (range.min == range.max) return range.min;
  std::string text = operation_text(kind, left, right);
  limits::kOperationLength.check(std::ssize(text), "an operation on sizes");
  limits::kNesting.check(depth_of_parentheses(text), "a size expression");
  return intern_atom({kind, left, right, range, std::move(text)});
}

void forget_all_expressions() {
  const std::lock_guard lock(tables_mutex);
  delete std::exchange(table<Sum>, nullptr);
  delete std::exchange(table<Atom>, nullptr);
}

bool precedes(const Atom* a, const Atom* b) {
  return a != b && std::tie(a->kind, a->text, a) < std::tie(b->kind, b->text, b);
}

}  // namespace lowbeam::sym
