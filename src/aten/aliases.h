#pragma once

#include <deque>
#include <set>

#include "aten/item.h"
#include "formats/exported_program.h"

namespace lowbeam::aten {

/// Functionalization: translates PyTorch's mutable, aliased tensors into the IR's immutable values.
///
/// Each tensor of the program is a *reference*: either a node that stands for a whole *memory* (PyTorch's storage), or
/// a chain of views of such a node. Reading a reference applies its views to the memory's current value. Writing to it
/// inverts the views one by one, to compute the memory's next value. No reference ends up in the finished graph.
class Aliases {
 public:
  explicit Aliases(Builder& builder) : b_(builder) {}

  /// Returns a reference to a new memory that holds `value`.
  Value allocate(Value value);

  /// Whether the value is a memory or a view of one, rather than the result of a computation.
  static bool is_reference(Value value);

  /// Returns the current value of a reference, or of a cast of a reference.
  Value read(Value reference);

  /// `value` must have the type of the reference.
  void write(Value reference, Value value);
  bool has_been_written(Value reference) const { return memories_[index_of(reference)].is_written; }

  /// Records that two memories alias in a way that no view can express. Writing to one makes the other unreadable.
  void link(Value first, Value second);

  /// Records that the strides of `source` decided whether `result` is a view or a copy.
  void note_view_or_copy(Value source, Value result);
  /// Whether different strides of this memory could have changed which tensors see some write.
  bool do_strides_matter(Value reference) const { return memories_[index_of(reference)].do_strides_matter; }

  /// The reference to the whole of a reference's memory.
  static Value root_of(Value reference);

  /// The index, along each axis of its memory, of the reference's first element.
  static Shape start_of(Value reference);

  /// The layout that the program records for the memory. It is null until the caller sets it.
  const formats::RecordedTensor*& layout(Value reference) { return memories_[index_of(reference)].layout; }

 private:
  struct Memory {
    Value current;
    bool is_written = false;
    bool is_stale = false;
    bool do_strides_matter = false;
    std::vector<int> linked{};
    /// The memories whose strides decided which tensors alias this one.
    std::set<int> stride_sources{};
    const formats::RecordedTensor* layout = nullptr;
  };

  static int index_of(Value reference) { return root_of(reference).as<ir::Carried>()->index; }
  void make_stale(int memory, int except);

  Builder& b_;
  std::deque<Memory> memories_;
};

}  // namespace lowbeam::aten
