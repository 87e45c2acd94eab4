#include "aten/sizes.h"

#include <algorithm>
#include <cctype>

#include "aten/guards.h"
#include "aten/srepr.h"
#include "base/error.h"
#include "base/text.h"
#include "ir/builder.h"

namespace lowbeam::aten {
namespace {

using sym::Expr;

/// A name that the graph's text form can read back.
std::string as_identifier(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; }, '_');
  const bool is_keyword = name == "not" || name == "and" || name == "or" || name == "True" || name == "False" ||
                          name.starts_with(ir::kDataSizePrefix);
  return name.empty() || is_keyword || (name[0] >= '0' && name[0] <= '9') ? "_" + name : name;
}

sym::Range range_of(const formats::ExportedProgram& program, const std::string& symbol) {
  const auto found = program.ranges.find(symbol);
  if (found == program.ranges.end()) return {0, sym::kUnbounded};
  const sym::Range range{std::max<int64_t>(found->second.min.value_or(0), 0),
                         found->second.max.value_or(sym::kUnbounded)};
  if (range.min > range.max) fail("the range of the size {} is empty", printable(symbol));
  // Tracing assumes sizes of at least 2, and records that as the default minimum. PyTorch also runs such a graph on
  // sizes 0 and 1.
  return {range.min == 2 && range.max > 2 ? 0 : range.min, range.max};
}

ir::Requirement from_guard(Expr condition) { return {condition, {"a guard that torch.export recorded", "", ""}}; }

/// The symbol's name, if the expression is a single symbol. Otherwise empty.
std::string lone_symbol(const std::string& expression) {
  std::string name;
  if (expression.starts_with("Symbol("))
    parse_srepr(expression, [&](const std::string& symbol) { return name = symbol, 0; });
  return name;
}

}  // namespace

Sizes::Sizes(const formats::ExportedProgram& program, ir::Obstacles& obstacles) : program_(program) {
  for (const formats::Port& port : program.inputs) {
    if (port.role == "user_input" && program.tensors.contains(port.argument.text)) declare_symbols(port.argument.text);
  }
  guards_on_integers_ = read_guards(program.guards, obstacles, [this](Expr condition) {
    requirements_.push_back(from_guard(condition));
    eliminate_symbol(condition);
  });
  apply_asserted_equalities();
}

void Sizes::declare_symbols(const std::string& input) {
  const std::vector<formats::RecordedSize>& sizes = program_.tensors.at(input).sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::string& expression = sizes[axis].expression;
    if (expression.empty()) continue;
    const std::string name = fmt::format("{}_dim{}{}", input, axis, expression.starts_with("Symbol") ? "" : "_base");
    parse_srepr(expression, [&](const std::string& symbol) {
      if (!symbols_.contains(symbol)) declare_symbol(symbol, name);
      return symbols_.at(symbol);
    });
  }
}

void Sizes::declare_symbol(const std::string& symbol, std::string readable_name) {
  if (const auto given = program_.size_names.find(symbol); given != program_.size_names.end()) {
    // Symbols that the user gave the same name are the same size.
    for (const auto& [other, name] : program_.size_names) {
      if (name != given->second || !symbols_.contains(other)) continue;
      symbols_[symbol] = symbols_.at(other);
      return;
    }
    readable_name = given->second;
  }
  readable_name = as_identifier(readable_name);
  while (std::ranges::count(names_, readable_name) != 0) readable_name += "_";
  names_.push_back(readable_name);
  symbols_[symbol] = Expr::symbol(readable_name, range_of(program_, symbol));
}

std::vector<std::string> Sizes::read_guards(const std::vector<std::string>& guards, ir::Obstacles& obstacles,
                                            const std::function<void(Expr)>& take) {
  struct Unknown {};
  if (guards.empty()) return {};
  const GuardReader reader(program_, [this](const std::string& input) {
    if (!program_.sizes.contains(input)) return type(program_, input).shape;
    const formats::RecordedSize& integer = program_.sizes.at(input);
    if (const std::string symbol = lone_symbol(integer.expression); !symbol.empty() && !symbols_.contains(symbol)) {
      throw Unknown{};
    }
    return ir::Shape{size(integer)};
  });
  std::vector<std::string> waiting;
  for (const std::string& guard : guards) {
    try {
      const Expr condition = reader.read(guard);
      if (condition == 0) fail("no input sizes can satisfy it");
      take(condition);
    } catch (const Error& error) {
      obstacles.add({"the guard " + guard, "", ""}, error.what());
    } catch (const Unknown&) {
      waiting.push_back(guard);
    }
  }
  return waiting;
}

std::vector<ir::Requirement> Sizes::requirements_on_integers(ir::Obstacles& obstacles) {
  std::vector<ir::Requirement> found;
  read_guards(guards_on_integers_, obstacles, [&](Expr condition) { found.push_back(from_guard(condition)); });
  return found;
}

void Sizes::apply_asserted_equalities() {
  for (const formats::Call& call : program_.calls) {
    if (call.target != "aten._assert_scalar.default" || call.arguments.empty()) continue;
    const auto recorded = program_.sizes.find(call.arguments.front().second.text);
    try {
      if (recorded != program_.sizes.end()) eliminate_symbol(size(recorded->second));
    } catch (const Error&) {
      continue;  // this is only a look ahead, and the assertion itself is imported later
    }
  }
}

void Sizes::eliminate_symbol(Expr condition) {
  const sym::Atom* equality = condition.as_atom();
  if (equality == nullptr || equality->kind != sym::Atom::Kind::kEqual) return;
  const Expr zero = equality->left - equality->right;
  // Eliminate the symbol that appears last in the inputs, so that the others are known when its axis is checked.
  std::vector<const sym::Atom*> symbols = sym::symbols_in(zero);
  std::ranges::sort(symbols, std::greater(),
                    [&](const sym::Atom* symbol) { return std::ranges::find(names_, symbol->text); });
  for (const sym::Atom* symbol : symbols) {
    const int64_t sign = sym::linear_coefficient(zero, *symbol);
    if (sign != 1 && sign != -1) continue;
    replace(*symbol, symbol->expr() - sign * zero);
    return;
  }
}

void Sizes::replace(const sym::Atom& symbol, Expr replacement) {
  const auto substitute_everywhere = [this](const sym::Atom& atom, Expr by) {
    for (auto& entry : symbols_) entry.second = sym::substitute(entry.second, atom, by);
    for (ir::Requirement& requirement : requirements_) {
      requirement.condition = sym::substitute(requirement.condition, atom, by);
    }
    parsed_.clear();
  };
  substitute_everywhere(symbol, replacement);
  const sym::Range range = symbol.range;
  if (const sym::Atom* other = replacement.as_atom(); other != nullptr && other->is_symbol()) {
    const sym::Range both{std::max(range.min, other->range.min), std::min(range.max, other->range.max)};
    if (both.min > both.max)
      fail("{} must equal {}, but their ranges have nothing in common", symbol.text, other->text);
    substitute_everywhere(*other, Expr::symbol(other->text, both));
    return;
  }
  const ir::Origin origin{"the range of " + symbol.text, "", ""};
  requirements_.push_back({sym::less_equal(range.min, replacement), origin});
  requirements_.push_back({sym::less_equal(replacement, range.max), origin});
}

Expr Sizes::size(const formats::RecordedSize& recorded) {
  if (recorded.expression.empty()) return recorded.value;
  if (const auto known = parsed_.find(recorded.expression); known != parsed_.end()) return known->second;
  const Expr expr = parse_srepr(recorded.expression, [&](const std::string& symbol) {
    if (!symbols_.contains(symbol)) fail("a size that depends on the data is not known here");
    return symbols_.at(symbol);
  });
  return parsed_[recorded.expression] = expr;
}

Expr Sizes::reconcile(const formats::RecordedSize& recorded, Expr computed) {
  if (!parsed_.contains(recorded.expression)) {
    if (const std::string symbol = lone_symbol(recorded.expression); !symbol.empty()) {
      symbols_.emplace(symbol, computed);
    }
  }
  try {
    return size(recorded);
  } catch (const Error&) {
    return computed;
  }
}

void Sizes::in_scope(const std::function<void()>& import) {
  auto outer = std::pair(symbols_, parsed_);
  import();
  std::tie(symbols_, parsed_) = std::move(outer);
}

sym::Range Sizes::range_of_integer(const std::string& input) const {
  const auto found = program_.ranges.find(lone_symbol(program_.sizes.at(input).expression));
  if (found == program_.ranges.end()) return {};
  return found->second.min < 0
             ? sym::Range{found->second.min.value_or(-sym::kUnbounded), found->second.max.value_or(sym::kUnbounded)}
             : range_of(program_, found->first);
}

ir::Type Sizes::type(const formats::RecordedGraph& graph, const std::string& tensor) {
  const auto recorded = graph.tensors.find(tensor);
  if (recorded == graph.tensors.end()) fail("the program records no type for {}", in_quotes(tensor));
  ir::Type type{recorded->second.dtype.dtype(), {}};
  for (const formats::RecordedSize& axis : recorded->second.sizes) type.shape.push_back(size(axis));
  return type;
}

}  // namespace lowbeam::aten
