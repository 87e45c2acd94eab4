#include "writers/mlir/linalg/function.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "writers/mlir/syntax.h"

namespace lowbeam::mlir::linalg {
namespace {

std::string type_of(const TensorValue& tensor) { return type_text(tensor.type); }

bool may_have_elements(const TensorValue& tensor) { return std::ranges::count(tensor.type.shape, 0) == 0; }

std::string names_of(const std::vector<TensorValue>& tensors) {
  return join(tensors, [](const TensorValue& tensor) { return tensor.name; });
}

/// Formats a terminator's operands: " %a, %b : A, B".
std::string typed_list(const std::vector<TensorValue>& tensors) {
  return tensors.empty() ? "" : fmt::format(" {} : {}", names_of(tensors), join(tensors, type_of));
}

std::string indexing_map(int loop_count, const std::vector<int>& loops) {
  const auto loop = [](int index) { return index < 0 ? "0" : fmt::format("d{}", index); };
  return fmt::format("affine_map<({}) -> ({})>", join(ir::all_axes(loop_count), loop), join(loops, loop));
}

}  // namespace

Function::Function(const writers::Program& program) : SizeEmitter(program) {
  writers::UniqueNames names;
  for (const ir::Value input : program.graph().inputs) {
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
  const Bodies as_list = [&](std::span<const std::string> elements) { return std::vector{body(elements)}; };
  return generic(loop_count, operands, std::vector{result}, as_list).front();
}

std::vector<TensorValue> Function::generic(int loop_count, const std::vector<Access>& operands,
                                           const std::vector<Access>& results, const Bodies& body) {
  std::vector<Access> all = operands;
  all.insert(all.end(), results.begin(), results.end());
  const auto iterator = [&](int loop) {
    return std::ranges::count(results[0].loops, loop) != 0 ? "\"parallel\"" : "\"reduction\"";
  };
  const auto list = [](const std::vector<Access>& accesses) {
    return join(accesses, [](const Access& access) { return access.tensor.name; }) + " : " +
           join(accesses, [](const Access& access) { return type_of(access.tensor); });
  };
  std::vector<TensorValue> values;
  values.reserve(results.size());
  for (const Access& result : results) values.push_back({new_name(), result.tensor.type});
  text_ += fmt::format(
      "    {} = linalg.generic {{indexing_maps = [{}], iterator_types = [{}]}}{} outs({}) {{\n", names_of(values),
      join(all, [&](const Access& access) { return indexing_map(loop_count, access.loops); }),
      join(ir::all_axes(loop_count), iterator), operands.empty() ? "" : " ins(" + list(operands) + ")", list(results));
  std::vector<std::string> elements;
  const auto declare = [&](const Access& access) {
    return fmt::format("{}: {}", elements.emplace_back(new_name()), type_text(access.tensor.type.dtype));
  };
  text_ += fmt::format("    ^bb0({}):\n", join(all, declare));
  is_in_body_ = true;
  statement(fmt::format("linalg.yield {} : {}", join(body(elements), std::identity()),
                        join(values, [](const TensorValue& value) { return type_text(value.type.dtype); })));
  is_in_body_ = false;
  const std::string types = join(values, type_of);
  statement("} -> " + (values.size() == 1 ? types : "(" + types + ")"));
  return values;
}

std::vector<TensorValue> Function::renamed(std::vector<TensorValue> values) {
  for (TensorValue& value : values) value.name = new_name();
  return values;
}

std::vector<TensorValue> Function::loop(
    const std::vector<TensorValue>& initial,
    const std::function<std::vector<TensorValue>(const std::vector<TensorValue>&)>& emit_iteration) {
  const std::string types = join(initial, type_of);
  const std::vector<TensorValue> tested = renamed(initial);
  const std::vector<TensorValue> current = renamed(initial);
  std::vector<TensorValue> last = renamed(initial);
  const std::string bound = join(ir::all_axes(static_cast<int>(initial.size())),
                                 [&](int i) { return tested[i].name + " = " + initial[i].name; });

  text_ += fmt::format("    {0} = scf.while ({1}) : ({2}) -> ({2}) {{\n", names_of(last), bound, types);
  statement(
      fmt::format("scf.condition({}){}", op("tensor.extract {}[] : tensor<i1>", tested[0].name), typed_list(tested)));
  text_ += fmt::format("    }} do {{\n    ^bb0({}):\n",
                       join(current, [](const TensorValue& value) { return value.name + ": " + type_of(value); }));
  std::string outer_token = std::exchange(token_, "");
  in_scope([&] {
    std::vector<TensorValue> next = emit_iteration(current);
    // The condition is left unguarded, since IREE recognizes a branch by its constant condition.
    for (TensorValue& value : std::span(next).subspan(1)) value = after_guards(value);
    statement("scf.yield" + typed_list(next));
  });
  token_ = std::move(outer_token);
  statement("}");
  return last;
}

void Function::require(const std::string& condition, const ir::Origin& source, const std::string& message) {
  const ir::Origin outer = std::exchange(origin, source);
  const std::string holds = op("arith.cmpi ne, {}, {} : index", condition, (*this)(0));
  statement(fmt::format("cf.assert {}, {}", holds, string_literal(message)));
  passed_ = passed_.empty() ? holds : op("arith.andi {}, {} : i1", passed_, holds);
  origin = outer;
}

// It would be simpler to put all later code inside the `scf.if`, but IREE 3.12 mixes up the tensors that it yields.
void Function::guard() {
  constexpr int64_t kTooManyBytes = int64_t{1} << 60;
  if (passed_.empty()) return;
  const std::string passed = std::exchange(passed_, "");
  const std::string before = token_.empty() ? op("arith.constant true") : token_;
  const std::string zero = (*this)(0);
  // A constant size would let the allocation be hoisted to where the module loads.
  const std::string size = op("arith.select {}, {}, {} : index", passed, zero, (*this)(kTooManyBytes));
  token_ = new_name();
  text_ +=
      fmt::format("    {} = scf.if {} -> (i1) {{\n      scf.yield {} : i1\n    }} else {{\n", token_, passed, before);
  is_in_body_ = true;
  const std::string byte =
      op("tensor.extract {}[{}] : tensor<?xi8>", op("tensor.empty({}) : tensor<?xi8>", size), zero);
  statement(fmt::format("scf.yield {} : i1", op("arith.trunci {} : i8 to i1", byte)));
  is_in_body_ = false;
  statement("}");
}

TensorValue Function::after_guards(const TensorValue& tensor) {
  if (token_.empty() || !may_have_elements(tensor)) return tensor;
  const DType dtype = tensor.type.dtype;
  const int rank = static_cast<int>(tensor.type.shape.size());
  const Body pass_on = [&](std::span<const std::string> x) {
    const std::string zero = op("arith.constant {}", literal({dtype, 0}));
    return op("arith.select {}, {}, {} : {}", token_, x[0], zero, type_text(dtype));
  };
  return generic(rank, {{tensor, ir::all_axes(rank)}}, {empty(tensor.type), ir::all_axes(rank)}, pass_on);
}

std::string Function::finish(std::vector<TensorValue> results) && {
  if (const auto first = std::ranges::find_if(results, may_have_elements); first != results.end()) {
    *first = after_guards(*first);
  }
  const auto declared = [](const TensorValue& argument) { return argument.name + ": " + type_of(argument); };
  return fmt::format("  func.func @main({}) -> ({}) {{\n{}    return{}\n  }}\n", join(arguments_, declared),
                     join(results, type_of), text_, typed_list(results));
}

std::string Function::constant(int64_t value) { return op("arith.constant {} : index", value); }

std::string Function::size_of_input(size_t input, size_t axis) {
  return op("tensor.dim {}, {} : {}", arguments_[input].name, (*this)(static_cast<int64_t>(axis)),
            type_of(arguments_[input]));
}

std::string Function::apply(BinaryKind kind, const std::string& a, const std::string& b) {
  using enum BinaryKind;
  if (kind == kDiv) {  // a zero divisor fails a check, but must not trap while the conditions are computed
    const std::string is_zero = op("arith.cmpi eq, {}, {} : index", b, (*this)(0));
    return op("arith.divsi {}, {} : index", a, op("arith.select {}, {}, {} : index", is_zero, (*this)(1), b));
  }
  if (!is_comparison(kind)) {
    return op("arith.{}{} {}, {} : index", name_of(kind), kind == kAdd || kind == kSub || kind == kMul ? "i" : "si", a,
              b);
  }
  return op("arith.index_castui {} : i1 to index",
            op("arith.cmpi {}, {}, {} : index", kind == kEqual ? "eq" : "slt", a, b));
}

}  // namespace lowbeam::mlir::linalg
