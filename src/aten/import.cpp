#include "aten/import.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_set>

#include "aten/aliases.h"
#include "aten/calling_convention.h"
#include "aten/operators.h"
#include "aten/origin.h"
#include "aten/shapes.h"
#include "aten/sizes.h"
#include "base/text.h"
#include "ir/verify.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;
using formats::Call;
using formats::Port;
using Kind = Argument::Kind;

/// Thrown at an operand that is missing because of an obstacle which has been reported already.
struct Blocked {};

/// Unknown operators outside ATen count, since a file does not say whether they write to their arguments.
bool may_have_effects(const Call& call) {
  if (call.target == "aten._assert_tensor_metadata.default") return false;
  if (!call.target.starts_with("aten.")) return Operators::all().find(call.target) == nullptr;
  return call.results.empty() || call.target.starts_with("aten._assert") || !functional_form(call.target).empty() ||
         call.target.ends_with(".out") || call.target.ends_with("_out");
}

class Importer {
 public:
  explicit Importer(const formats::ExportedProgram& program) : program_(program), sizes_(program, obstacles_) {}

  Imported run() && {
    const std::vector<const Call*> calls = find_live_calls();
    for (const auto& [condition, origin] : sizes_.requirements()) {
      attempt(origin, [&, c = condition] { builder_.require(c); });
    }
    for (const Port& port : program_.inputs) import_input(port);
    for (const Call* call : calls) {
      if (attempt(origin_of(*call), [&] { import_call(*call); })) continue;
      for (const Argument& result : call->results) stand_in_for(result);
    }
    std::vector<Value> outputs;
    for (const Port& port : program_.outputs) {
      if (!is_computed_output(port)) continue;
      attempt({port.name.empty() ? "an output" : in_quotes(port.name), "", ""},
              [&] { outputs.push_back(import_output(port)); });
    }
    obstacles_.report();

    Imported imported{std::move(builder_).finish(outputs), {}};
    ir::verify(imported.graph);
    for (const Value node : imported.graph.nodes) {
      if (const auto* weight = node.as<ir::Weight>()) imported.weights.insert(weights_.extract(weight->name));
    }
    return imported;
  }

 private:
  /// Runs one step of the import. If it fails, notes why.
  bool attempt(const ir::Origin& origin, const auto& step) {
    builder_.set_origin(origin);
    try {
      step();
      return true;
    } catch (const Error& error) {
      obstacles_.add(origin, error.what());
      return false;
    } catch (const Blocked&) {
      return false;
    }
  }

  bool is_live(const Argument& result) const {
    return std::ranges::any_of(result.names(), [&](const std::string& name) { return live_.contains(name); });
  }

  std::vector<const Call*> find_live_calls() {
    const auto mark_live = [&](const Argument& argument) {
      for (std::string& name : argument.names()) live_.insert(std::move(name));
    };
    for (const Port& port : program_.outputs) mark_live(port.argument);
    std::vector<const Call*> calls;
    for (auto call = program_.calls.rbegin(); call != program_.calls.rend(); ++call) {
      if (!may_have_effects(*call) &&
          std::ranges::none_of(call->results, [&](const Argument& r) { return is_live(r); }))
        continue;
      for (const auto& argument : call->arguments) mark_live(argument.second);
      calls.push_back(&*call);
    }
    std::ranges::reverse(calls);
    return calls;
  }

  void import_input(const Port& port) {
    const std::string& name = port.argument.text;
    const bool is_users = port.role == "user_input";
    if (port.role == "constant_input" || (!is_users && !live_.contains(name))) return;
    const ir::Origin place{is_users ? "input " + in_quotes(name) : "weight " + in_quotes(port.name), "", ""};
    const bool imported = attempt(place, [&] {
      if (!program_.tensors.contains(name)) fail("only tensors can be dynamic inputs");
      builder_.set_origin({});
      items_[name] = is_users ? builder_.input(name, sizes_.type(name)) : import_weight(port.name, sizes_.type(name));
      aliases_.add_external(name);
    });
    if (!imported) stand_in_for(port.argument);
  }

  Value import_weight(const std::string& name, const ir::Type& type) {
    const Tensor tensor = program_.weight(name);
    if (type != ir::Type{tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())}) {
      fail("its data is {}, but the graph expects {}", tensor.type_str(), type.str());
    }
    // Tied weights become one, under the first of their names.
    Value& weight = weights_by_memory_[{tensor.bytes().data(), tensor.dtype(), tensor.shape(), tensor.strides()}];
    if (!weight) {
      if (!weights_.emplace(name, tensor).second) fail("two weights have this name");
      weight = builder_.weight(name, type);
    }
    return weight;
  }

  Value import_output(const Port& port) {
    if (port.role.ends_with("_mutation")) {
      fail("writing to an input or a buffer is not supported; return the new value instead");
    }
    if (port.role != "user_output") fail("outputs of the kind {} are not supported", in_quotes(port.role));
    return read<Operand>(builder_, item(port.argument)).value;
  }

  void import_call(const Call& call) {
    const std::string functional = functional_form(call.target);
    const Operator* op = Operators::all().find(functional.empty() ? call.target : functional);
    if (op == nullptr) fail("this operator is not supported; docs/operators.md lists those that are, and what to try");
    const std::vector<const Argument*> arguments = op->schema.bind(call);
    std::vector<Item> items;
    items.reserve(arguments.size());
    for (const Argument* argument : arguments) items.push_back(item(*argument));
    Item result = op->rule(builder_, op->schema, items);

    if (!functional.empty()) result = write_back(arguments.at(0)->text, read<Value>(builder_, result));
    bind_results(call.results, result);
    if (functional.empty() && !op->is_view) return;
    for (const Argument& results : call.results) {
      for (const std::string& name : results.names()) {
        const bool is_converted =
            read<Value>(builder_, items_.at(name)).dtype() != read<Value>(builder_, items[0]).dtype();
        if (!is_converted) aliases_.add_view(name, arguments[0]->text);
      }
    }
  }

  /// Makes `name` stand for the result of an in-place operator on it.
  Value write_back(const std::string& name, Value result) {
    const auto before = read<Value>(builder_, items_[name]);
    result = builder_.cast(result, before.dtype());
    if (result != before) aliases_.write(name);
    items_[name] = result;
    return result;
  }

  void bind_results(const std::vector<Argument>& results, const Item& item) {
    const List* tuple = item.as<List>();
    if (results.size() == 1 && results[0].kind == Kind::kList) {
      bind_results(results[0].items, item);
      return;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_given = tuple != nullptr ? i < tuple->size() : i == 0;
      if (is_given && results[i].kind == Kind::kName) bind(results[i].text, tuple != nullptr ? (*tuple)[i] : item);
      if (!is_given && is_live(results[i])) fail("its result number {} is not supported", i);
    }
  }

  void bind(const std::string& name, const Item& item) {
    const Value* tensor = item.as<Value>();
    items_[name] = tensor != nullptr && live_.contains(name) ? as_recorded(*tensor, sizes_.type(name)) : item;
  }

  Value as_recorded(Value tensor, const ir::Type& recorded) {
    const auto may_be_equal = [](Expr a, Expr b) { return sym::equal(a, b) != 0; };
    if (tensor.dtype() != recorded.dtype || !std::ranges::equal(tensor.shape(), recorded.shape, may_be_equal)) {
      fail("lowbeam works out its result as {}, but the program records {}", tensor.type().str(), recorded.str());
    }
    return conform(builder_, tensor, recorded.shape);
  }

  /// Lets the import go on past an obstacle, with a value of the recorded type where there can be one.
  void stand_in_for(const Argument& result) {
    for (const std::string& name : result.names()) {
      try {
        items_[name] = builder_.input(name, sizes_.type(name));
      } catch (const Error&) {
        blocked_.insert(name);
      }
    }
  }

  Item item(const Argument& argument) {
    switch (argument.kind) {
      case Kind::kName: return named_item(argument.text);
      case Kind::kBool: return Condition{argument.integer};
      case Kind::kInteger: return Expr(argument.integer);
      case Kind::kReal: return Real{builder_.constant({DType::kF64, argument.real})};
      case Kind::kString: return argument.text;
      case Kind::kDType: return formats::DTypeCode{argument.integer}.dtype();
      case Kind::kUnsupported: fail("arguments of the kind {} are not supported", in_quotes(argument.text));
      case Kind::kList: break;
      default: return {};
    }
    List list;
    for (const Argument& element : argument.items) list.push_back(item(element));
    return list;
  }

  Item named_item(const std::string& name) {
    if (blocked_.contains(name)) throw Blocked{};
    const auto found = items_.find(name);
    // A piece of a program may use a size that was computed outside it. Its record says all there is to know.
    if (found == items_.end() && program_.sizes.contains(name)) return sizes_.size(program_.sizes.at(name));
    if (found == items_.end()) fail("it uses {}, which the program does not define", in_quotes(name));
    aliases_.check_readable(name);
    return found->second;
  }

  const formats::ExportedProgram& program_;
  ir::Obstacles obstacles_;
  Sizes sizes_;
  Builder builder_;
  Aliases aliases_;
  std::unordered_set<std::string> live_;
  std::unordered_set<std::string> blocked_;
  std::unordered_map<std::string, Item> items_;
  ir::Weights weights_;
  std::map<std::tuple<const std::byte*, DType, Extents, Extents>, Value> weights_by_memory_;
};

}  // namespace

Imported import_program(const formats::ExportedProgram& program) { return Importer(program).run(); }

}  // namespace lowbeam::aten
