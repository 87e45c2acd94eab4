#include "aten/operators.h"

#include "aten/ops/families.h"

namespace lowbeam::aten {
namespace {

Operators table_of(const auto& families) {
  Operators ops;
  for (const auto define_family : families) define_family(ops);
  return ops;
}

}  // namespace

Item Operator::operator()(Site& site, List arguments) const {
  if (promotion == Promotion::kNone) return rule(site, schema, arguments);
  Builder& b = site.builder();
  std::vector<Operand> operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.parameters[i].name;
    const bool is_operand = promotion != Promotion::kWiden && (name == "self" || name == "other");
    if (!is_operand && arguments[i].as<Value>() == nullptr) continue;
    operands.push_back(read<Operand>(b, arguments[i]));
    arguments[i] = operands.back().value;
  }
  const DType dtype = promoted_type(promotion, operands);
  const DType wide = is_float(dtype) ? compute_type(dtype) : dtype;
  for (Item& argument : arguments) {
    argument =
        map_tensors(argument, [&](Value x) { return promotion == Promotion::kWiden ? b.widen(x) : b.cast(x, wide); });
  }
  return map_tensors(rule(site, schema, arguments), [&](Value x) { return x.dtype() == wide ? b.cast(x, dtype) : x; });
}

const Operators& Operators::all() {
  static const Operators table = table_of(kFamilies);
  return table;
}

const Operators& Operators::on_complex() {
  static const Operators table = table_of(kComplexFamilies);
  return table;
}

const Operator* Operators::find(std::string_view target) const {
  const auto found = by_target_.find(target);
  return found == by_target_.end() ? nullptr : found->second.get();
}

void Operators::insert(Operator op, size_t arity) {
  const auto shared = std::make_shared<const Operator>(std::move(op));
  if (shared->schema.parameters.size() != arity) bug("the rule for {} takes {} arguments", shared->schema.text, arity);
  for (const std::string& target : shared->schema.targets) {
    if (!by_target_.emplace(target, shared).second) bug("{} is defined twice", target);
  }
}

}  // namespace lowbeam::aten
