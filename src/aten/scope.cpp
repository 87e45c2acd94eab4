#include "aten/scope.h"

#include <algorithm>

#include "aten/call.h"
#include "aten/origin.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;
using formats::Call;
using Kind = Argument::Kind;

/// Thrown when an operand is missing because of an obstacle that has already been recorded.
struct Blocked {};

constexpr std::string_view kAutocast = "higher_order.wrap_with_autocast";
constexpr std::string_view kGradMode = "higher_order.wrap_with_set_grad_enabled";

}  // namespace

bool ImportContext::attempt(const ir::Origin& origin, const std::function<void()>& step) {
  builder.set_origin(origin);
  try {
    step();
    return true;
  } catch (const Error& error) {
    obstacles.add(origin, error.what());
    return false;
  } catch (const std::logic_error&) {  // an out-of-range `at()`, which only a damaged program can cause
    obstacles.add(origin, "its arguments do not fit together");
    return false;
  } catch (const Blocked&) {
    return false;
  }
}

Item ImportContext::values_of(const Item& references) {
  return map_tensors(references, [this](Value reference) { return aliases.read(reference); });
}

Item ImportContext::references_to(const Item& values) {
  return map_tensors(values, [this](Value value) { return aliases.allocate(value); });
}

Scope::Scope(ImportContext& context, const formats::RecordedGraph& graph, Mode mode)
    : context_(context), graph_(graph), mode_(mode), live_(graph) {}

void Scope::import_calls() {
  context_.imported_calls += std::ssize(graph_.calls);
  if (context_.imported_calls > limits::kCalls.max) limits::kCalls.refuse("the program");
  for (const Call* call : live_.calls()) {
    const bool is_region = call->target == kAutocast || call->target == kGradMode;
    const auto step = [&] {
      bind_results(call->results, is_region ? inline_region(*call) : import_call(*this, *call));
    };
    if (context_.attempt(origin_of(*call), step)) continue;
    record_failed_operands(*call);
    for (const Argument& result : call->results) bind_placeholders(result);
  }
}

List Scope::enter(const formats::RecordedGraph& body, const List& inputs, Mode mode) {
  if (inputs.size() != body.inputs.size()) fail("its graph takes {} inputs, not {}", body.inputs.size(), inputs.size());
  Scope inner(context_, body, mode);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (body.inputs[i].argument.kind == Kind::kName) inner.bind(body.inputs[i].argument.text, inputs[i]);
  }
  const ir::Origin origin = context_.builder.origin();
  inner.import_calls();
  context_.builder.set_origin(origin);
  List outputs;
  for (const formats::Port& port : body.outputs) outputs.push_back(inner.item(port.argument));
  return outputs;
}

// The arguments are (settings..., graph, operands...). Autocast's third setting says whether it is enabled.
Item Scope::inline_region(const Call& call) {
  const auto is_graph = [](const auto& argument) { return argument.second.kind == Kind::kGraph; };
  const auto body = std::ranges::find_if(call.arguments, is_graph);
  if (body == call.arguments.end()) fail("it has no graph");
  Mode mode = mode_;
  if (call.target == kAutocast && body - call.arguments.begin() > 2) {
    mode.autocasts |= call.arguments[2].second.integer != 0;
  }
  List operands;
  std::for_each(body + 1, call.arguments.end(), [&](const auto& operand) { operands.push_back(item(operand.second)); });
  return enter(*body->second.graph, operands, mode);
}

void Scope::bind_results(const std::vector<Argument>& results, const Item& item) {
  if (results.size() == 1 && results[0].kind == Kind::kList) {
    bind_results(results[0].items, item);
    return;
  }
  const List* tuple = item.as<List>();
  for (size_t i = 0; i < results.size(); ++i) {
    const bool is_given = tuple != nullptr ? i < tuple->size() && !(*tuple)[i].is_none() : i == 0;
    if (is_given && results[i].kind == Kind::kName) bind(results[i].text, tuple != nullptr ? (*tuple)[i] : item);
    if (is_given && results[i].kind == Kind::kList && tuple != nullptr) bind_results(results[i].items, (*tuple)[i]);
    if (!is_given && live_.contains_any(results[i])) fail("its result number {} is not supported", i);
  }
}

void Scope::bind(const std::string& name, const Item& item) {
  items_[name] = item;
  if (const Expr* size = item.as<Expr>(); size != nullptr && graph_.sizes.contains(name)) {
    context_.sizes.reconcile(graph_.sizes.at(name), *size);
  }
  const Complex* complex = item.as<Complex>();
  if ((item.as<Value>() == nullptr && complex == nullptr) || !live_.contains(name)) return;
  if (!graph_.tensors.contains(name)) fail("the program records no type for {}", in_quotes(name));
  const formats::RecordedTensor& recorded = graph_.tensors.at(name);
  if (complex == nullptr ? recorded.dtype.is_complex() : recorded.dtype.dtype() == DType::kBool) {
    fail("it is not supported on complex numbers");
  }
  // A cast to a real dtype drops the imaginary part.
  items_[name] = map_tensors(complex != nullptr && !recorded.dtype.is_complex() ? Item(complex->re) : item,
                             [&](Value reference) { return as_recorded(reference, recorded); });
}

Value Scope::as_recorded(Value reference, const formats::RecordedTensor& recorded) {
  ir::Type type{recorded.dtype.dtype(), {}};
  for (const formats::RecordedSize& size : recorded.sizes) {
    const int axis = static_cast<int>(type.shape.size());
    type.shape.push_back(context_.sizes.reconcile(size, axis < reference.rank() ? reference.size(axis) : 1));
  }
  const auto is_misrecorded = [&](Expr size) {
    return !size.is_constant() && context_.misrecords.shapes_with.contains(size);
  };
  if (std::ranges::any_of(reference.shape(), is_misrecorded)) return reference;
  const auto may_be_equal = [](Expr a, Expr b) { return sym::equal(a, b) != 0; };
  if (reference.dtype() != type.dtype || !std::ranges::equal(reference.shape(), type.shape, may_be_equal)) {
    fail("lowbeam works out its result as {}, but the program records {}", reference.type().str(), type.str());
  }
  const formats::RecordedTensor*& layout = context_.aliases.layout(reference);
  if (layout == nullptr && reference == Aliases::root_of(reference)) layout = &recorded;
  return conform(context_.builder, reference, type.shape);
}

void Scope::record_failed_operands(const Call& call) {
  for (const auto& argument : call.arguments) {
    for (const std::string& name : argument.second.names()) {
      const Value* reference = items_.contains(name) ? items_.at(name).as<Value>() : nullptr;
      if (reference != nullptr) context_.failed_operands.push_back(context_.aliases.read(*reference));
    }
  }
}

void Scope::bind_placeholders(const Argument& result) {
  for (const std::string& name : result.names()) {
    try {
      if (!graph_.tensors.contains(name) || graph_.tensors.at(name).dtype.is_complex()) fail("it has no placeholder");
      items_[name] = context_.references_to(context_.builder.input(name, context_.sizes.type(graph_, name)));
    } catch (const Error&) {
      blocked_.insert(name);
    }
  }
}

Item Scope::item(const Argument& argument) {
  Builder& b = context_.builder;
  switch (argument.kind) {
    case Kind::kName: return named_item(argument.text);
    case Kind::kBool: return Condition{argument.integer};
    case Kind::kInteger: return Expr(argument.integer);
    case Kind::kReal: return Real{b.constant({DType::kF64, argument.real})};
    case Kind::kComplex:
      return Complex{{b, b.constant({DType::kF64, argument.items[0].real})},
                     {b, b.constant({DType::kF64, argument.items[1].real})},
                     true};
    case Kind::kString: return argument.text;
    case Kind::kDType: {
      const formats::DTypeCode code{argument.integer};
      return code.is_complex() ? Item(ComplexType{code.dtype()}) : Item(code.dtype());
    }
    case Kind::kGraph:
      return Subgraph([this, body = argument.graph](const List& inputs, bool repeats) {
        Item outputs;
        context_.sizes.in_scope([&] {
          const Item references = context_.references_to(inputs);
          outputs =
              context_.values_of(enter(*body, *references.as<List>(), {mode_.autocasts, mode_.repeats || repeats}));
          map_tensors(references, [this](Value input) {
            if (context_.aliases.has_been_written(input)) fail("its graph writes to an operand; clone that first");
            return input;
          });
        });
        return *outputs.as<List>();
      });
    case Kind::kUnsupported: fail("arguments of the kind {} are not supported", in_quotes(argument.text));
    case Kind::kList: break;
    default: return {};
  }
  List list;
  for (const Argument& element : argument.items) list.push_back(item(element));
  return list;
}

Item Scope::named_item(const std::string& name) {
  if (blocked_.contains(name)) throw Blocked{};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  // A partition of a program may use a size that was computed outside it. The recorded expression defines that size.
  if (graph_.sizes.contains(name)) return context_.sizes.size(graph_.sizes.at(name));
  fail("it uses {}, which the program does not define", in_quotes(name));
}

}  // namespace lowbeam::aten
