#include "aten/forms.h"

#include <algorithm>

namespace lowbeam::aten {
namespace {

using formats::Call;

/// "aten.add" of "aten.add.Tensor"
std::string packet_of(const std::string& target) { return target.substr(0, target.rfind('.')); }

/// "aten.add.Tensor" for "aten.add_.Tensor"; empty unless the target is in place.
std::string without_underscore(std::string target) {
  const std::string packet = packet_of(target);
  if (!target.starts_with("aten.")) return "";
  if (target.starts_with("aten.__i")) return target.erase(std::string_view("aten.__").size(), 1);  // __iand__
  return packet.ends_with("_") && !packet.ends_with("__") ? target.erase(packet.size() - 1, 1) : "";
}

/// The number of trailing `out=` arguments. There must be one per result, named as PyTorch names such arguments.
size_t count_out_arguments(const Call& call) {
  const size_t count = call.results.size();
  if (!call.target.starts_with("aten.") || count == 0 || count > call.arguments.size()) return 0;
  const std::string& first = call.arguments[call.arguments.size() - count].first;
  const bool names_several = first == "values" || first == "min" || first == "max" || first == "out0";
  return (count == 1 ? first == "out" : names_several || first == "out") ? count : 0;
}

/// Tries every overload, because the forms of an operator may name theirs differently: `sum.IntList_out` is the `out=`
/// form of `sum.dim_IntList`.
std::optional<Form> any_overload(const Operators& table, const std::string& packet, const Call& call) {
  std::optional<Error> refusal;
  for (auto entry = table.by_target().lower_bound(packet + ".");
       entry != table.by_target().end() && packet_of(entry->first) == packet; ++entry) {
    try {
      return Form{entry->second.get(), entry->second->schema.bind(call, count_out_arguments(call))};
    } catch (const Error& error) {
      refusal = error;
    }
  }
  if (refusal) throw Error(*refusal);
  return std::nullopt;
}

std::optional<Form> exactly(const Operators& table, const std::string& target, const Call& call) {
  const Operator* op = table.find(target);
  return op == nullptr ? std::nullopt : std::optional(Form{op, op->schema.bind(call)});
}

}  // namespace

std::optional<Form> find_form(const Operators& table, const Call& call) {
  const std::string functional = without_underscore(call.target);
  if (std::optional<Form> form = exactly(table, call.target, call)) {
    if (!functional.empty()) form->written = {form->arguments.at(0)};
    return form;
  }
  std::string packet = packet_of(functional.empty() ? call.target : functional);
  const size_t outs = count_out_arguments(call);
  std::optional<Form> form = exactly(table, functional, call);
  if (!form && (outs > 0 || !functional.empty())) form = any_overload(table, packet, call);
  if (!form && packet.ends_with("_copy")) {
    const std::string overload = call.target.substr(packet.size());
    packet.resize(packet.size() - std::string_view("_copy").size());
    if (outs == 0) form = exactly(table, packet + overload, call);
    if (!form) form = any_overload(table, packet, call);
    if (form) form->copies = true;
  }
  if (!form) return std::nullopt;
  if (!functional.empty()) form->written = {form->arguments.at(0)};
  for (const auto& argument : std::span(call.arguments).last(outs)) form->written.push_back(&argument.second);
  return form;
}

bool writes_to_arguments(const Call& call) {
  const auto is_updated = [](const auto& argument) {
    return (argument.first == "training" || argument.first == "use_input_stats") && argument.second.integer != 0;
  };
  return !without_underscore(call.target).empty() || count_out_arguments(call) > 0 ||
         std::ranges::any_of(call.arguments, is_updated);  // a norm that keeps running statistics
}

}  // namespace lowbeam::aten
