#include "aten/weight_ties.h"

#include <algorithm>
#include <set>

#include "aten/origin.h"
#include "base/error.h"

namespace lowbeam::aten {
namespace {

using formats::Port;
using Ties = std::map<std::string, std::string>;

/// "head" of "head.weight"
std::string owner_of(const std::string& name) { return name.substr(0, std::min(name.rfind('.'), name.size())); }

/// For each value that is an argument of a call, the modules that make those calls.
std::map<std::string, std::set<std::string>> find_readers(const formats::ExportedProgram& program) {
  std::map<std::string, std::set<std::string>> readers;
  for (const formats::Call& call : program.calls) {
    const std::string module = origin_of(call).module;
    for (const auto& argument : call.arguments) {
      for (const std::string& name : argument.second.names()) readers[name].insert(module);
    }
  }
  return readers;
}

bool have_same_type(const formats::ExportedProgram& program, const Port& a, const Port& b) {
  const formats::RecordedTensor& first = program.tensors.at(a.argument.text);
  const formats::RecordedTensor& second = program.tensors.at(b.argument.text);
  const auto value = &formats::RecordedSize::value;
  return first.dtype.code == second.dtype.code && std::ranges::equal(first.sizes, second.sizes, {}, value, value);
}

/// Infers the ties of weights without data, which have no addresses to compare. A file does not record ties, but it
/// shows when a module reads another module's weight instead of its own. Any other unread weight of the same type,
/// whose module never runs, is assumed to be tied to that weight too.
void tie_by_use(const formats::ExportedProgram& program, const std::vector<const Port*>& weights, Ties& ties) {
  const auto readers = find_readers(program);
  std::vector<const Port*> read;
  std::vector<const Port*> unread;
  for (const Port* weight : weights) (readers.contains(weight->argument.text) ? read : unread).push_back(weight);

  const auto tie_to_sole = [&](const Port* weight, const auto& is_candidate) {
    const auto fits = [&](const Port* other) {
      return have_same_type(program, *weight, *other) && is_candidate(other);
    };
    if (ties[weight->name] != weight->name || std::ranges::count_if(read, fits) != 1) return;
    ties[weight->name] = (*std::ranges::find_if(read, fits))->name;
  };
  std::set<std::string> shared;
  for (const Port* weight : unread) {
    const std::string owner = owner_of(weight->name);
    tie_to_sole(weight, [&](const Port* other) {
      return owner_of(other->name) != owner && readers.at(other->argument.text).contains(owner);
    });
    shared.insert(ties[weight->name]);
  }
  for (const Port* weight : unread) {
    tie_to_sole(weight, [&](const Port* other) { return shared.contains(other->name); });
  }
}

}  // namespace

Ties find_ties(const formats::ExportedProgram& program) {
  Ties ties;
  // Each tensor is kept alive, so that a later one cannot reuse its address.
  std::map<std::tuple<const std::byte*, DType, Extents, Extents>, NamedTensor> by_memory;
  std::vector<const Port*> without_data;
  for (const Port& port : program.inputs) {
    if (!port.is_weight() || !program.tensors.contains(port.argument.text)) continue;
    if (const std::vector<std::string> parts = program.wrapped_in(port.name); !parts.empty()) {
      for (const std::string& part : parts) ties[port.name + "." + part] = port.name + "." + part;
      continue;
    }
    ties[port.name] = port.name;
    try {
      const Tensor tensor = program.weight(port.name);
      const std::tuple memory(tensor.bytes().data(), tensor.dtype(), tensor.shape(), tensor.strides());
      ties[port.name] = by_memory.emplace(memory, NamedTensor{port.name, tensor}).first->second.name;
    } catch (const Error&) {
      without_data.push_back(&port);
    }
  }
  if (!without_data.empty()) tie_by_use(program, without_data, ties);
  return ties;
}

}  // namespace lowbeam::aten
