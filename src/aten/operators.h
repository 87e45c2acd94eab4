// The table of ATen operators. Each is defined once, in its family's file under ops/:
//
//   ops.define("softsign(self)", [](Array x) { return x / (1 + abs(x)); });
//
// A rule may start with a `Builder&` or a `Site&`. Then it takes one parameter for each of the schema's, of any type
// that `read` (item.h) can fill. It returns anything that an `Item` can hold, or nothing, and it calls `fail` at what
// it cannot do. In-place, `out=` and `_copy` forms need no rule (forms.h).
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
  /// A view if the strides allow it, and else a copy.
  kViewOrCopy,
  /// Shared, but not in a way that views can express.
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
  /// Those for calls that involve complex ones. An operator that only moves or adds them needs none (complex_call.h).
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
      return site;  // `site` is a reference, and so is this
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
