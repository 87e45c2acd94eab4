// The table of ATen operators. Each is defined once, in its family's file under ops/:
//
//   ops.define("softsign(self)", [](Builder& b, Value x) { return b.div(x, b.add(b.unary(UnaryKind::kAbs, x), 1.0));
//   });
//
// After the builder, a rule takes one parameter for each of the schema's, of any type that `read` (item.h) can fill.
// It returns anything that an `Item` can hold, or nothing, and it calls `fail` at what it cannot do.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "aten/item.h"
#include "aten/schema.h"
#include "base/error.h"

namespace lowbeam::aten {

struct Operator {
  using Rule = std::function<Item(Builder&, const Schema&, std::span<const Item>)>;

  Schema schema;
  /// Whether PyTorch's result may share memory with the first argument, which matters once either is written to.
  bool is_view = false;
  Rule rule;
};

class Operators {
 public:
  static const Operators& all();

  template <class Function>
  void define(std::string_view schema, Function rule) {
    add(schema, false, rule, &Function::operator());
  }

  template <class Function>
  void define_view(std::string_view schema, Function rule) {
    add(schema, true, rule, &Function::operator());
  }

  /// Null if the operator is unknown.
  const Operator* find(std::string_view target) const;
  const auto& by_target() const { return by_target_; }

 private:
  template <class Function, class Result, class... Parameters>
  void add(std::string_view schema, bool is_view, Function function,
           Result (Function::*)(Builder&, Parameters...) const) {
    insert(schema, is_view, sizeof...(Parameters),
           [function](Builder& b, const Schema& names, std::span<const Item> items) {
             return [&]<size_t... kIndex>(std::index_sequence<kIndex...>)->Item {
               const auto call = [&] {
                 return function(b, argument<std::decay_t<Parameters>>(b, names, items, kIndex)...);
               };
               if constexpr (std::is_void_v<Result>) {
                 call();
                 return {};
               } else {
                 return call();
               }
             }
             (std::index_sequence_for<Parameters...>());
           });
  }

  template <class T>
  static T argument(Builder& b, const Schema& schema, std::span<const Item> items, size_t index) {
    try {
      return read<T>(b, items[index]);
    } catch (const Error& error) {
      fail("its argument '{}' {}", schema.parameters[index].name, error.what());
    }
  }

  void insert(std::string_view schema, bool is_view, size_t arity, Operator::Rule rule);

  std::map<std::string, std::shared_ptr<const Operator>, std::less<>> by_target_;
};

/// "aten.add.Tensor" for "aten.add_.Tensor"; empty unless the target writes to its first argument.
std::string functional_form(std::string_view target);

}  // namespace lowbeam::aten
