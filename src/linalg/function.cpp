#include "linalg/function.h"

#include <algorithm>

#include "base/text.h"
#include "linalg/syntax.h"

namespace lowbeam::linalg {
namespace {

std::string type_of(const TensorValue& tensor) { return type_text(tensor.type); }

std::string indexing_map(int loop_count, const std::vector<int>& loops) {
  const auto loop = [](int index) { return index < 0 ? "0" : fmt::format("d{}", index); };
  return fmt::format("affine_map<({}) -> ({})>", join(ir::all_axes(loop_count), loop), join(loops, loop));
}

}  // namespace

Function::Function(const ir::Graph& graph) : SizeEmitter(graph) {
  emit::UniqueNames names;
  for (const ir::Value input : graph.inputs) {
    arguments_.push_back({"%" + names.take(identifier(input.as<ir::Input>()->name)), input.type()});
  }
}

void Function::statement(const std::string& text) {
  text_ += is_in_body_ ? "      " + text + "\n" : "    " + text + location(origin) + "\n";
}

std::string Function::define(const std::string& operation) {
  std::string name = new_name();
  statement(name + " = " + operation);
  return name;
}

TensorValue Function::empty(const ir::Type& type) {
  ir::Shape dynamic = type.shape;
  std::erase_if(dynamic, [](ir::Expr size) { return size.is_constant(); });
  return {op("tensor.empty({}) : {}", join(dynamic, std::ref(*this)), type_text(type)), type};
}

TensorValue Function::filled(Scalar value, const ir::Shape& shape) {
  const TensorValue target = empty({value.dtype(), shape});
  const std::string element = op("arith.constant {}", literal(value));
  return {op("linalg.fill ins({0} : {1}) outs({2} : {3}) -> {3}", element, type_text(value.dtype()), target.name,
             type_of(target)),
          target.type};
}

TensorValue Function::cast(const TensorValue& tensor, const ir::Type& type) {
  if (type_of(tensor) == type_text(type)) return {tensor.name, type};
  return {op("tensor.cast {} : {} to {}", tensor.name, type_of(tensor), type_text(type)), type};
}

TensorValue Function::generic(int loop_count, const std::vector<Access>& operands, const Access& result,
                              const Body& body) {
  std::vector<Access> all = operands;
  all.push_back(result);
  const auto iterator = [&](int loop) {
    return std::ranges::count(result.loops, loop) != 0 ? "\"parallel\"" : "\"reduction\"";
  };
  const auto list = [](const std::vector<Access>& accesses) {
    return join(accesses, [](const Access& access) { return access.tensor.name; }) + " : " +
           join(accesses, [](const Access& access) { return type_of(access.tensor); });
  };
  const std::string name = new_name();
  text_ += fmt::format("    {} = linalg.generic {{indexing_maps = [{}], iterator_types = [{}]}}{} outs({}) {{\n", name,
                       join(all, [&](const Access& access) { return indexing_map(loop_count, access.loops); }),
                       join(ir::all_axes(loop_count), iterator), operands.empty() ? "" : " ins(" + list(operands) + ")",
                       list({result}));
  std::vector<std::string> elements;
  const auto declare = [&](const Access& access) {
    return fmt::format("{}: {}", elements.emplace_back(new_name()), type_text(access.tensor.type.dtype));
  };
  text_ += fmt::format("    ^bb0({}):\n", join(all, declare));
  is_in_body_ = true;
  statement(fmt::format("linalg.yield {} : {}", body(elements), type_text(result.tensor.type.dtype)));
  is_in_body_ = false;
  statement("} -> " + type_of(result.tensor));
  return {name, result.tensor.type};
}

std::vector<TensorValue> Function::loop(
    const std::vector<TensorValue>& initial,
    const std::function<std::vector<TensorValue>(const std::vector<TensorValue>&)>& turn) {
  const auto renamed = [&] {
    std::vector<TensorValue> values = initial;
    for (TensorValue& value : values) value.name = new_name();
    return values;
  };
  const auto names = [](const std::vector<TensorValue>& values) {
    return join(values, [](const TensorValue& value) { return value.name; });
  };
  const std::string types = join(initial, type_of);
  const std::vector<TensorValue> tested = renamed();
  const std::vector<TensorValue> current = renamed();
  std::vector<TensorValue> last = renamed();
  const std::string bound = join(ir::all_axes(static_cast<int>(initial.size())),
                                 [&](int i) { return tested[i].name + " = " + initial[i].name; });

  text_ += fmt::format("    {0} = scf.while ({1}) : ({2}) -> ({2}) {{\n", names(last), bound, types);
  statement(fmt::format("scf.condition({}) {} : {}", op("tensor.extract {}[] : tensor<i1>", tested[0].name),
                        names(tested), types));
  text_ += fmt::format("    }} do {{\n    ^bb0({}):\n",
                       join(current, [](const TensorValue& value) { return value.name + ": " + type_of(value); }));
  in_scope([&] { statement(fmt::format("scf.yield {} : {}", names(turn(current)), types)); });
  statement("}");
  return last;
}

std::string Function::finish(const std::vector<TensorValue>& results) && {
  const auto declared = [](const TensorValue& argument) { return argument.name + ": " + type_of(argument); };
  const std::string types = join(results, type_of);
  const std::string returned =
      results.empty()
          ? ""
          : fmt::format(" {} : {}", join(results, [](const TensorValue& result) { return result.name; }), types);
  return fmt::format("  func.func @main({}) -> ({}) {{\n{}    return{}\n  }}\n", join(arguments_, declared), types,
                     text_, returned);
}

std::string Function::constant(int64_t value) { return op("arith.constant {} : index", value); }

std::string Function::size_of_input(size_t input, size_t axis) {
  return op("tensor.dim {}, {} : {}", arguments_[input].name, (*this)(static_cast<int64_t>(axis)),
            type_of(arguments_[input]));
}

std::string Function::apply(BinaryKind kind, const std::string& a, const std::string& b) {
  using enum BinaryKind;
  if (!is_comparison(kind)) {
    return op("arith.{}{} {}, {} : index", name_of(kind), kind == kAdd || kind == kSub || kind == kMul ? "i" : "si", a,
              b);
  }
  return op("arith.index_castui {} : i1 to index",
            op("arith.cmpi {}, {}, {} : index", kind == kEqual ? "eq" : "slt", a, b));
}

}  // namespace lowbeam::linalg
