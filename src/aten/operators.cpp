#include "aten/operators.h"

#include "aten/ops/families.h"

namespace lowbeam::aten {

const Operators& Operators::all() {
  static const Operators table = [] {
    Operators ops;
    for (const auto define_family : kFamilies) define_family(ops);
    return ops;
  }();
  return table;
}

const Operator* Operators::find(std::string_view target) const {
  const auto found = by_target_.find(target);
  return found == by_target_.end() ? nullptr : found->second.get();
}

void Operators::insert(std::string_view schema, bool is_view, size_t arity, Operator::Rule rule) {
  const auto op = std::make_shared<const Operator>(Operator{Schema::parse(schema), is_view, std::move(rule)});
  if (op->schema.parameters.size() != arity) bug("the rule for {} takes {} arguments", schema, arity);
  for (const std::string& target : op->schema.targets) {
    if (!by_target_.emplace(target, op).second) bug("{} is defined twice", target);
  }
}

std::string functional_form(std::string_view target) {
  if (!target.starts_with("aten.")) return "";
  std::string functional(target);
  const size_t name_end = target.rfind('.');
  if (target.starts_with("aten.__i")) return functional.erase(std::string_view("aten.__").size(), 1);  // __iand__
  if (target.starts_with("aten.__") || target[name_end - 1] != '_') return "";
  return functional.erase(name_end - 1, 1);
}

}  // namespace lowbeam::aten
