#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/infer.h"
#include "ir/loops.h"

namespace lowbeam::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), symbols_(symbols_of(graph)), defined_(graph) {}

  void run() {
    for (const Requirement& requirement : graph_.requirements) required_.insert(requirement.condition);
    for (const Value node : graph_.nodes) {
      try {
        check_node(node);
      } catch (const Error& error) {
        fail("{}, from {}: {}", name_of(node.op()), node.origin().str(), error.what());
      }
      defined_[node] = node;
    }
    if (!std::ranges::all_of(graph_.outputs, [&](Value output) { return is_defined(output); })) {
      fail("an output is not a node of the graph");
    }
    for (const Requirement& requirement : graph_.requirements) check_determined(requirement.condition);
    check_writes();
    const Loops well_nested(graph_);
  }

 private:
  bool is_defined(Value value) const {
    return static_cast<size_t>(value.id()) < graph_.id_limit() && defined_[value] == value;
  }

  void check_determined(Expr size) const {
    for (const sym::Atom* symbol : sym::symbols_in(size)) {
      if (std::ranges::count(symbols_, symbol) == 0) fail("no input determines the size {}", printable(symbol->text));
    }
  }

  void check_writes() const {
    const std::vector<Value> written = written_inputs(graph_);
    if (written.size() > graph_.outputs.size() ||
        !std::ranges::equal(written, std::span(graph_.outputs).last(written.size()), {}, &Value::type, &Value::type)) {
      fail("the last outputs are not the new values of the inputs that are written to");
    }
    if (!std::ranges::is_partitioned(graph_.inputs, [](Value input) { return input.as<Input>()->buffer.empty(); })) {
      fail("state does not follow the other inputs");
    }
  }

  void check_name(Value node) {
    const auto* input = node.as<Input>();
    const auto* weight = node.as<Weight>();
    if ((input != nullptr && !input_names_.insert(input->name).second) ||
        (weight != nullptr && !weight_names_.insert(weight->name).second)) {
      fail("its name is taken");
    }
  }

  void check_node(Value node) {
    if (!std::ranges::all_of(node.inputs(), [&](Value input) { return is_defined(input); })) {
      fail("an operand is not an earlier node of the graph");
    }
    const Inference inferred = infer(node.op(), node.inputs());
    if (inferred.type != node.type()) fail("its type is {}, and should be {}", node.type().str(), inferred.type.str());
    for (const Expr condition : inferred.conditions) {
      if (!required_.contains(condition)) fail("it assumes {}, which is neither proved nor checked", condition.str());
    }
    for (const Expr size : sizes_in(node)) check_determined(size);
    if (const auto* binder = node.as<BindSize>()) {
      if (std::ranges::count(symbols_, binder->symbol.as_atom()) != 0) fail("its size has a value already");
      symbols_.push_back(binder->symbol.as_atom());
    }
    if (!node.is<Final>() && std::ranges::any_of(node.inputs(), &Value::is<Loop>)) fail("a loop is not a tensor");
    check_name(node);
  }

  const Graph& graph_;
  std::vector<const sym::Atom*> symbols_;
  PerValue<Value> defined_;
  std::unordered_set<Expr> required_;
  std::unordered_set<std::string_view> input_names_;
  std::unordered_set<std::string_view> weight_names_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).run(); }

}  // namespace lowbeam::ir
