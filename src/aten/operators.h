// The table of ATen operators. Each is defined once, in its family's file under ops/, by a schema (schema.h) and an
// import rule that builds IR (ir/array.h):
//
//   ops.define("softsign(self)", [](Array x) { return x / (1 + abs(x)); });
//
// A rule is a lambda. Its first parameter may be a `Builder&` or a `Site&`. It then takes one parameter for each in the
// schema, of any type that `read` (item.h) supports. It returns anything that an `Item` can hold, or nothing, and it
// calls `fail` on arguments that it does not support.
//
// Pass a `Promotion` (promotion.h) to get PyTorch's type promotion, and use `define_view` if the result aliases the
// first argument. In-place, `out=` and `_copy` forms need no rule of their own (forms.h).
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "aten/promotion.h"
#include "aten/schema.h"
#include "aten/site.h"
#include "base/error.h"

namespace lowbeam::aten {

/// Whether PyTorch's result shares memory with the first argument, which matters once either is written to.
enum class Sharing : uint8_t {
  kNone,
  kView,
  /// A view if the strides allow it, and otherwise a copy.
  kViewOrCopy,
  /// Aliased in a way that views cannot express, as by `view_as_real`.
  kReinterpreted,
};

struct Operator {
  using Rule = std::function<Item(Site&, const Schema&, std::span<const Item>)>;

  Schema schema;
  Sharing sharing = Sharing::kNone;
  Promotion promotion = Promotion::kNone;
  Rule rule;

  Item operator()(Site& site, List arguments) const;
};

class Operators {
 public:
  /// The rules for calls on real numbers.
  static const Operators& all();
  /// The rules for calls on complex numbers. An operator that only moves or adds elements needs none (complex_call.h).
  static const Operators& on_complex();

  template <class Function>
  void define(std::string_view schema, const Function& rule) {
    add(schema, Sharing::kNone, Promotion::kNone, rule, &Function::operator());
  }
  template <class Function>
  void define(std::string_view schema, Promotion promotion, const Function& rule) {
    add(schema, Sharing::kNone, promotion, rule, &Function::operator());
  }
  template <class Function>
  void define(std::string_view schema, Sharing sharing, const Function& rule) {
    add(schema, sharing, Promotion::kNone, rule, &Function::operator());
  }
  template <class Function>
  void define_view(std::string_view schema, const Function& rule) {
    define(schema, Sharing::kView, rule);
  }

  /// Null if the operator is unknown.
  const Operator* find(std::string_view target) const;
  const auto& by_target() const { return by_target_; }

 private:
  template <class T>
  static constexpr bool kIsContext = std::is_same_v<T, Builder&> || std::is_same_v<T, Site&>;

  template <class Function, class Result, class... Parameters>
  void add(std::string_view schema, Sharing sharing, Promotion promotion, const Function& function,
           Result (Function::*)(Parameters...) const) {
    static constexpr size_t kSkipped = (size_t{kIsContext<Parameters>} + ... + 0);
    insert({Schema::parse(schema), sharing, promotion,
            [function](Site& site, const Schema& names, std::span<const Item> items) {
              return [&]<size_t... kIndex>(std::index_sequence<kIndex...>)->Item {
                if constexpr (std::is_void_v<Result>) {
                  function(argument<Parameters>(site, names, items, kIndex - kSkipped)...);
                  return {};
                } else {
                  return function(argument<Parameters>(site, names, items, kIndex - kSkipped)...);
                }
              }
              (std::index_sequence_for<Parameters...>());
            }},
           sizeof...(Parameters) - kSkipped);
  }

  template <class T>
  static decltype(auto) argument(Site& site, const Schema& schema, std::span<const Item> items, size_t index) {
    if constexpr (std::is_same_v<T, Site&>) {
      return site;  // a reference, as `site` is declared as one
    } else if constexpr (std::is_same_v<T, Builder&>) {
      return site.builder();
    } else {
      try {
        return read<std::decay_t<T>>(site.builder(), items[index]);
      } catch (const Error& error) {
        fail("its argument '{}' {}", schema.parameters[index].name, error.what());
      }
    }
  }

  void insert(Operator op, size_t arity);

  std::map<std::string, std::shared_ptr<const Operator>, std::less<>> by_target_;
};

}  // namespace lowbeam::aten
