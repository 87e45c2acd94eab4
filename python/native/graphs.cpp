#include "graphs.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "ir/loops.h"
#include "ir/signature.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

template <class Attribute>
nb::object to_python(const Attribute& attribute) {
  if constexpr (ir::OneOf<Attribute, ir::Expr>) {
    return nb::cast(attribute.str());
  } else if constexpr (ir::OneOf<Attribute, Scalar>) {
    return is_float(attribute.dtype()) ? nb::cast(attribute.to_double()) : nb::cast(attribute.to_integer());
  } else if constexpr (NamedKind<Attribute>) {
    return nb::cast(name_of(attribute));
  } else {
    return nb::cast(attribute);
  }
}

/// The conditions that a symbol's range stands for, where it is known to be at least `known`.
void append_range(nb::list& conditions, const sym::Atom& symbol, int64_t known) {
  const auto [least, greatest] = symbol.range;
  if (greatest != sym::kUnbounded) conditions.append(symbol.text + " <= " + std::to_string(greatest));
  if (least > known) conditions.append(symbol.text + " >= " + std::to_string(least));
}

nb::tuple describe(ir::Value node, const ir::PerValue<int>& numbers, const ir::Graph& graph, const ir::Loops& loops) {
  nb::dict attributes;
  const auto add = [&]<class Attribute>(const char* name, const Attribute& attribute) {
    if constexpr (!ir::OneOf<Attribute, ir::Type, ir::Shape, DType>) attributes[name] = to_python(attribute);
  };
  const std::string_view op =
      std::visit([&](const auto& held) { return held.fields(held, add), held.kName; }, node.op());
  nb::list checks;
  if (const auto* binder = node.as<ir::BindSize>()) {
    append_range(checks, *binder->symbol.as_atom(), -sym::kUnbounded);
    for (const ir::Requirement& requirement : ir::requirements_after(graph, node)) {
      checks.append(requirement.condition.str());
    }
  }
  nb::list shape;
  for (const ir::Expr size : node.shape()) shape.append(size.str());
  return nb::make_tuple(op, numbers.of(node.inputs()), attributes, name_of(node.dtype()), shape, node.origin().str(),
                        loops.home(node), checks);
}

}  // namespace

nb::dict describe(const ir::Graph& graph) {
  ir::PerValue<int> numbers(graph);
  nb::list nodes;
  const ir::Loops loops(graph);
  for (const ir::Value node : graph.nodes) {
    numbers[node] = static_cast<int>(nodes.size());
    nodes.append(describe(node, numbers, graph, loops));
  }
  const ir::Signature signature(graph);
  nb::dict symbols;
  nb::list requirements;
  for (const sym::Atom* symbol : ir::symbols_of(graph)) {
    const ir::Signature::Source& source = *signature.source_of(symbol);
    symbols[symbol->text.c_str()] = nb::make_tuple(source.input, source.axis, source.coefficient, source.rest.str());
    append_range(requirements, *symbol, source.rest == 0 ? 0 : -sym::kUnbounded);
  }
  for (const ir::Requirement& requirement : ir::requirements_on_inputs(graph)) {
    requirements.append(requirement.condition.str());
  }

  nb::dict description;
  description["nodes"] = nodes;
  description["outputs"] = numbers.of(graph.outputs);
  description["symbols"] = symbols;
  description["requirements"] = requirements;
  return description;
}

}  // namespace lowbeam::python
