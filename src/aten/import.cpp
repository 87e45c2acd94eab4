// Imports a program's inputs, weights, state and outputs. `Scope` imports the calls between them.
#include "aten/import.h"

#include <algorithm>
#include <set>

#include "aten/calling_convention.h"
#include "aten/layouts.h"
#include "aten/scope.h"
#include "base/error.h"
#include "base/text.h"
#include "ir/verify.h"
#include "sym/work_limit.h"

namespace lowbeam::aten {
namespace {

using formats::Port;

constexpr const char* kRandomSeed = "random_seed";

/// A program's side effects, which are only known once it has been imported.
struct Effects {
  /// The inputs and weights that are written to, by their names in the graph.
  std::set<std::string> written;
  bool draws_random_numbers = false;

  bool operator==(const Effects&) const = default;
};

/// A complex input or output is passed as a real tensor, with a last axis for its two parts.
ir::Type as_real(ir::Type type, const formats::RecordedTensor& recorded) {
  if (recorded.dtype.is_complex()) type.shape.emplace_back(2);
  return type;
}

/// A Python float that was read from a float32 tensor is returned as that float32.
Value as_output(Builder& b, const Item& item) {
  if (const auto* z = item.as<Complex>()) return ir::stack({z->re, z->im}, -1);
  const auto [value, is_number] = read<Operand>(b, item);
  return is_number && value.is<ir::Cast>() && value.input().dtype() == DType::kF32 ? value.input() : value;
}

class Importer {
 public:
  Importer(const formats::ExportedProgram& program, Effects expected)
      : program_(program),
        expected_(std::move(expected)),
        context_(program),
        scope_(context_, program, {false, false}) {}

  /// Gives the effects that the program turned out to have.
  Effects translate() {
    require(context_.sizes.requirements());
    for (const Port& port : program_.inputs) {
      if (port.role == "user_input") import_port(port, "input " + in_quotes(port.argument.text));
    }
    require(context_.sizes.requirements_on_integers(context_.obstacles));
    for (const Port& port : program_.inputs) {
      if (port.is_weight() && is_needed(port)) import_port(port, "weight " + in_quotes(port.name));
    }
    if (expected_.draws_random_numbers) declare_random_seed();
    scope_.import_calls();
    import_outputs();
    try {
      context_.obstacles.report();
    } catch (ir::Obstructed& error) {
      error.remains = remains();
      throw;
    }

    Effects found{{}, context_.random_draws > 0};
    for (const auto& [name, memory] : externals_) {
      if (context_.aliases.has_been_written(memory)) found.written.insert(name);
    }
    return found;
  }

  Imported finish() && {
    for (const auto& [name, memory] : externals_) {
      if (expected_.written.contains(name)) outputs_.push_back(context_.aliases.read(memory));
    }
    if (expected_.draws_random_numbers) outputs_.push_back(Array(context_.builder, context_.random_seed) + 1);
    Imported imported{std::move(context_.builder).finish(outputs_), {}};
    ir::verify(imported.graph);
    for (const auto& [name, memory] : externals_) {
      if (!context_.aliases.do_strides_matter(memory) || !program_.tensors.contains(name)) continue;
      imported.contiguity.emplace(name, is_contiguous(program_.tensors.at(name)));
    }
    for (const Value node : imported.graph.nodes) {
      if (const std::string name = ir::weight_name(node); !name.empty()) {
        imported.weights.emplace(name, weights_.at(name));
      }
    }
    return imported;
  }

 private:
  std::optional<ir::Obstructed::Remains> remains() {
    outputs_.insert(outputs_.end(), context_.failed_operands.begin(), context_.failed_operands.end());
    const ir::Graph graph = std::move(context_.builder).finish(outputs_);
    try {
      ir::verify(graph);
    } catch (const Error&) {
      return std::nullopt;  // as when a loop was left open
    }
    return ir::Obstructed::Remains{graph,
                                   static_cast<size_t>(std::ranges::count(program_.inputs, "user_input", &Port::role))};
  }

  void require(const std::vector<ir::Requirement>& requirements) {
    for (const ir::Requirement& requirement : requirements) {
      context_.attempt(requirement.origin, [&] { context_.builder.require(requirement.condition); });
    }
  }

  bool is_needed(const Port& weight) const {
    return scope_.is_live(weight.argument.text) || std::ranges::any_of(program_.outputs, [&](const Port& output) {
             return output.role.ends_with("_mutation") && output.name == weight.name;
           });
  }

  void import_port(const Port& port, const std::string& description) {
    const std::string& name = port.argument.text;
    const bool imported = context_.attempt({description, "", ""}, [&] {
      Builder& b = context_.builder;
      if (port.role == "user_input" && is_integer_input(program_, port)) {
        scope_.bind(name, b.data_size(b.input(name, {DType::kI64, {}}), context_.sizes.range_of_integer(name)));
        return;
      }
      if (!program_.tensors.contains(name)) fail("only tensors and integers can be dynamic inputs");
      b.set_origin({});
      if (port.is_weight() && !program_.wrapped_in(port.name).empty()) {
        scope_.bind(name, import_wrapped(port));
        return;
      }
      const formats::RecordedTensor& recorded = program_.tensors.at(name);
      const ir::Type type = as_real(context_.sizes.type(program_, name), recorded);
      const Array memory(b, port.role == "user_input"
                                ? declare(name, b.emit(ir::Input{name, type, expected_.written.contains(name)}))
                                : import_weight(port, type));
      scope_.bind(name, recorded.dtype.is_complex() ? Item(Complex{memory.at(-1, 0), memory.at(-1, 1)}) : Item(memory));
    });
    if (!imported) scope_.bind_placeholders(port.argument);
  }

  Value declare(const std::string& name, Value value) {
    return externals_.emplace_back(name, context_.aliases.allocate(value)).second;
  }

  /// Returns alternating names and values of the tensors that a weight wraps. The program records no types for them.
  List import_wrapped(const Port& outer) {
    List parts;
    for (const std::string& name : program_.wrapped_in(outer.name)) {
      Port inner = outer;
      inner.name += "." + name;
      inner.argument.text += "_" + name;
      parts.emplace_back(name);
      if (!program_.wrapped_in(inner.name).empty()) {
        parts.emplace_back(import_wrapped(inner));
        continue;
      }
      parts.emplace_back(import_weight(inner, ir::type_of(program_.weight(inner.name))));
    }
    return parts;
  }

  Value import_weight(const Port& port, const ir::Type& type) {
    const Tensor tensor = program_.weight(port.name);
    if (type != ir::type_of(tensor)) {
      fail("its data is {}, but the graph expects {}", tensor.type_str(), type.str());
    }
    // Tied weights become one, under the first of their names.
    Value& memory = weights_by_memory_[{tensor.bytes().data(), tensor.dtype(), tensor.shape(), tensor.strides()}];
    if (memory) return memory;

    const std::string& name = port.argument.text;
    const bool is_state = expected_.written.contains(name);
    for (const auto& [other, data] : is_state ? weights_ : state_) {
      if (data.may_overlap(tensor)) {
        fail("it shares part of its memory with {}, and one is written to", in_quotes(other));
      }
    }
    add_weight(port.name, tensor);
    if (is_state) state_.emplace(port.name, tensor);
    Builder& b = context_.builder;
    return memory =
               declare(name, is_state ? b.emit(ir::Input{name, type, true, port.name}) : b.weight(port.name, type));
  }

  void add_weight(const std::string& name, const Tensor& tensor) {
    if (name.empty() || !weights_.emplace(name, tensor).second) fail("{} cannot name one more weight", in_quotes(name));
  }

  void declare_random_seed() {
    add_weight(kRandomSeed, Tensor::filled({DType::kI64, 0}, {}));
    context_.builder.set_origin({});
    context_.random_seed = context_.builder.emit(ir::Input{kRandomSeed, {DType::kI64, {}}, true, kRandomSeed});
  }

  /// A functional program lists its writes as outputs. They all take effect after the last output has been read.
  void import_outputs() {
    std::vector<std::pair<const Port*, Value>> writes;
    for (const Port& port : program_.outputs) {
      if (!is_computed_output(port)) continue;
      context_.attempt({port.name.empty() ? "an output" : in_quotes(port.name), "", ""}, [&] {
        const Value value = as_output(context_.builder, context_.values_of(scope_.item(port.argument)));
        if (port.role.ends_with("_mutation")) {
          writes.emplace_back(&port, value);
        } else if (port.role == "user_output") {
          outputs_.push_back(value);
        } else {
          fail("outputs of the kind {} are not supported", in_quotes(port.role));
        }
      });
    }
    for (const auto& write : writes) {
      context_.attempt({in_quotes(write.first->name), "", ""}, [&] { write_back(*write.first, write.second); });
    }
  }

  void write_back(const Port& output, Value value) {
    const auto is_target = [&](const Port& input) {
      return (output.role == "user_input_mutation" ? input.argument.text : input.name) == output.name;
    };
    const auto input = std::ranges::find_if(program_.inputs, is_target);
    if (input == program_.inputs.end()) fail("it is written to, but is no input of the program");
    Builder& b = context_.builder;
    const Value memory = Aliases::root_of(read<Complex>(b, scope_.item(input->argument)).re);
    context_.aliases.write(memory, broadcast_to(b, b.cast(value, memory.dtype()), memory.shape()));
  }

  const formats::ExportedProgram& program_;
  Effects expected_;
  ImportContext context_;
  Scope scope_;
  /// The memories that outlive a call, in the order of the graph's inputs.
  std::vector<std::pair<std::string, Value>> externals_;
  std::vector<Value> outputs_;
  ir::Weights weights_;
  ir::Weights state_;
  std::map<std::tuple<const std::byte*, DType, Extents, Extents>, Value> weights_by_memory_;
};

}  // namespace

// A weight that is written to has to be an input from the start, so a program with effects is imported twice.
Imported import_program(const formats::ExportedProgram& program) {
  const sym::WorkLimit work_limit;
  Importer pure(program, {});
  const Effects effects = pure.translate();
  if (effects == Effects()) return std::move(pure).finish();
  Importer effectful(program, effects);
  effectful.translate();
  return std::move(effectful).finish();
}

}  // namespace lowbeam::aten
