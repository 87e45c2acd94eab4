#include "aten/aliases.h"

#include "base/error.h"
#include "base/limits.h"
#include "ir/indexing.h"

namespace lowbeam::aten {
namespace {

/// A memory is a value that changes, so it is represented by a `Carried` node that belongs to no loop.
constexpr int kNoLoop = -1;

bool is_memory(Value value) { return value.is<ir::Carried>() && value.as<ir::Carried>()->loop == kNoLoop; }

/// Returns `whole` with `part` written to the elements that the operation of `view` selects from it.
Array written_into(Array whole, Value view, Array part) {
  if (view.is<ir::Reshape>()) return part.reshape(whole.shape());
  if (const auto* permute = view.as<ir::Permute>()) return part.permute(ir::inverse_of(permute->order));
  if (const auto* slice = view.as<ir::Slice>()) return with_slice(whole, slice->axis, slice->start, slice->step, part);
  if (view.is<ir::Broadcast>()) fail("it writes to an expanded tensor; clone that first");
  return scatter(whole, ir::arrays_of(whole.builder(), {view.inputs().begin() + 1, view.inputs().end()}), part);
}

}  // namespace

Value Aliases::allocate(Value value) {
  memories_.push_back({value});
  return b_.emit(ir::Carried{kNoLoop, static_cast<int>(memories_.size()) - 1}, {value});
}

Value Aliases::root_of(Value reference) {
  for (int64_t views = 0; ir::is_view(reference.op()) || reference.is<ir::Gather>(); reference = reference.input()) {
    if (++views > limits::kViewChain.max) limits::kViewChain.refuse("a tensor");
  }
  return reference;
}

bool Aliases::is_reference(Value value) { return is_memory(root_of(value)); }

Shape Aliases::start_of(Value reference) {
  Shape position(reference.rank(), 0);
  for (; !is_memory(reference); reference = reference.input()) {
    if (const auto* slice = reference.as<ir::Slice>()) {
      position[slice->axis] = slice->start + position[slice->axis] * slice->step;
    } else if (const auto* permute = reference.as<ir::Permute>()) {
      position = ir::permuted(position, ir::inverse_of(permute->order));
    } else if (reference.is<ir::Gather>()) {
      fail("where that view starts is not known");
    } else {  // a reshape, or a broadcast, in which every position along an axis of size 1 is 0
      Expr flat = 0;
      for (int axis = 0; axis < reference.rank(); ++axis) {
        const bool is_spread = reference.is<ir::Broadcast>() && reference.input().size(axis) == 1;
        flat = is_spread ? flat : flat * reference.size(axis) + position[axis];
      }
      position = reference.input().shape();
      for (size_t axis = position.size(); axis-- > 0;) {
        const Expr size = sym::max(position[axis], 1);
        position[axis] = axis == 0 ? flat : sym::mod(flat, size);
        flat = sym::floor_div(flat, size);
      }
    }
  }
  return position;
}

Value Aliases::read(Value reference) {
  if (is_memory(reference)) {
    const Memory& memory = memories_[index_of(reference)];
    if (memory.is_stale) {
      fail("it reads a tensor after a write through a view of another dtype, or inside vmap; clone that view first");
    }
    return memory.current;
  }
  if (reference.inputs().empty()) return reference;
  std::vector<Value> inputs = reference.inputs();
  inputs[0] = read(inputs[0]);
  return b_.emit_from(reference, inputs);
}

void Aliases::write(Value reference, Value value) {
  if (value == read(reference)) return;
  for (; !is_memory(reference); reference = reference.input()) {
    value = written_into({b_, read(reference.input())}, reference, {b_, value});
  }
  const int index = index_of(reference);
  memories_[index].current = value;
  memories_[index].is_written = true;
  for (const int decider : memories_[index].stride_sources) memories_[decider].do_strides_matter = true;
  for (const int other : memories_[index].linked) make_stale(other, index);
}

void Aliases::link(Value first, Value second) {
  memories_[index_of(first)].linked.push_back(index_of(second));
  memories_[index_of(second)].linked.push_back(index_of(first));
}

void Aliases::note_view_or_copy(Value source, Value result) {
  for (const Value reference : {source, result}) memories_[index_of(reference)].stride_sources.insert(index_of(source));
}

void Aliases::make_stale(int memory, int except) {
  for (std::vector<int> reached = {memory}; !reached.empty();) {
    const int next = reached.back();
    reached.pop_back();
    if (next == except || std::exchange(memories_[next].is_stale, true)) continue;
    memories_[next].is_written = true;
    reached.insert(reached.end(), memories_[next].linked.begin(), memories_[next].linked.end());
  }
}

}  // namespace lowbeam::aten
