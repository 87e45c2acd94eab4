#include "model/fixed_sizes.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "ir/shapes.h"
#include "ir/signature.h"

namespace lowbeam {
namespace {

ir::Graph with_sizes(const ir::Graph& graph, const sym::Bindings& sizes) {
  const auto fixed = [&](ir::Expr size) {
    return sym::substitute(size, [&](const sym::Atom& atom) -> std::optional<ir::Expr> {
      return atom.is_symbol() ? sizes.find(atom) : std::nullopt;
    });
  };
  const auto fix = [&]<class Attribute>(std::string_view /*name*/, Attribute& attribute) {
    if constexpr (std::is_same_v<Attribute, ir::Expr>) attribute = fixed(attribute);
    if constexpr (std::is_same_v<Attribute, ir::Shape>) std::ranges::transform(attribute, attribute.begin(), fixed);
    if constexpr (std::is_same_v<Attribute, ir::Type>)
      std::ranges::transform(attribute.shape, attribute.shape.begin(), fixed);
  };
  ir::Builder b;
  for (const auto& [condition, origin, reason] : graph.requirements) {
    if (fixed(condition) == 0) {
      fail("{} needs {}", origin.op.empty() ? "the model" : origin.str(),
           reason.empty() ? sym::in_words(condition) : reason);
    }
    b.set_origin(origin);
    b.require(fixed(condition), reason);
  }
  ir::PerValue<ir::Value> copies(graph);
  for (const ir::Value node : graph.nodes) {
    b.set_origin_like(node);
    ir::Op op = node.op();
    std::visit([&](auto& held) { held.fields(held, fix); }, op);
    ir::Shape shape = node.shape();
    fix("", shape);  // a size that stays dynamic may be derived in another form now
    copies[node] = conform(b, b.emit(op, copies.of(node.inputs())), shape);
  }
  return std::move(b).finish(copies.of(graph.outputs));
}

}  // namespace

std::pair<std::string, int64_t> parse_size(const std::string& assignment) {
  const size_t equals = assignment.rfind('=');
  const char* end = assignment.data() + assignment.size();
  int64_t value = 0;
  const std::from_chars_result number = std::from_chars(assignment.data() + equals + 1, end, value);
  if (equals == std::string::npos || number.ec != std::errc{} || number.ptr != end) {
    fail("expected NAME=NUMBER, not {}", in_quotes(assignment));
  }
  return {assignment.substr(0, equals), value};
}

sym::Bindings named_sizes(const ir::Graph& graph, const std::vector<std::string>& assignments) {
  const std::vector<const sym::Atom*> symbols = ir::symbols_of(graph);
  std::map<std::string, int64_t> values;
  for (const std::string& assignment : assignments) {
    const auto [name, value] = parse_size(assignment);
    values[name] = value;
  }
  sym::Bindings sizes;
  for (const auto& [name, value] : values) {
    const auto symbol = std::ranges::find(symbols, name, &sym::Atom::text);
    if (symbol == symbols.end()) {
      fail("the model has no size named {}; its sizes are {}", in_quotes(name),
           symbols.empty() ? "all static" : join(symbols, [](const sym::Atom* each) { return each->text; }));
    }
    if (!(*symbol)->range.contains(value)) fail("{} must be {}, not {}", name, ir::describe((*symbol)->range), value);
    sizes.bind(**symbol, value);
  }
  return sizes;
}

void fix_sizes(Model& model, const std::vector<std::string>& assignments) {
  const sym::Bindings sizes = named_sizes(model.graph, assignments);
  try {
    model.graph = with_sizes(model.graph, sizes);
  } catch (const Error& error) {
    fail("the sizes {} do not suit: {}", join(assignments, printable), error.what());
  }
  model.engine_file.reset();
  if (!model.sample_inputs.empty()) model.example_shapes.clear();
  for (const Tensor& sample : model.sample_inputs) model.example_shapes.push_back(sample.shape());
  const std::vector<Extents> before = model.example_shapes;
  for (size_t input = 0; input < before.size(); ++input) {
    const ir::Shape& shape = model.graph.inputs[input].shape();
    for (size_t axis = 0; axis < std::min(shape.size(), before[input].size()); ++axis) {
      if (shape[axis].is_constant()) model.example_shapes[input][axis] = shape[axis].constant_term();
    }
  }
  if (model.example_shapes != before) model.sample_inputs.clear();
}

}  // namespace lowbeam
