#pragma once

#include <deque>
#include <set>

#include "aten/item.h"
#include "formats/exported_program.h"

namespace lowbeam::aten {

/// PyTorch's tensors are windows on memory that can be written to; the IR's values never change. This bridges the two.
///
/// A tensor of the program is a *reference*: a node that stands for a whole memory, or a chain of views of one. Reading
/// it applies the chain to the memory's current value. Writing to it undoes the chain, one view after another, to make
/// the memory's next value. No reference ends up in the graph.
class Aliases {
 public:
  explicit Aliases(Builder& builder) : b_(builder) {}

  /// A reference to new memory that holds this value.
  Value allocate(Value value);

  /// Whether the value is a chain of views of a memory, as against something computed from one.
  static bool is_reference(Value value);

  /// It also takes a reference that has been cast.
  Value read(Value reference);

  /// The value has the reference's type.
  void write(Value reference, Value value);
  bool has_been_written(Value reference) const { return memories_[index_of(reference)].is_written; }

  /// Says that the two share memory in a way that no view expresses: writing to one makes the other unreadable.
  void link(Value first, Value second);

  /// Says that it was the strides of `source` that made `result` a view of it, or a copy.
  void note_view_or_copy(Value source, Value result);
  /// Whether other strides of a memory could have changed what some write reaches.
  bool do_strides_matter(Value reference) const { return memories_[index_of(reference)].do_strides_matter; }

  /// The reference to the whole of a reference's memory.
  static Value root_of(Value reference);

  /// Where in that memory the reference's first element is, along each axis.
  static Shape start_of(Value reference);

  /// How the program says that a memory is laid out; null until that is noted.
  const formats::RecordedTensor*& layout(Value reference) { return memories_[index_of(reference)].layout; }

 private:
  struct Memory {
    Value current;
    bool is_written = false;
    bool is_stale = false;
    bool do_strides_matter = false;
    std::vector<int> linked{};
    /// The memories whose strides decided what this one is shared with.
    std::set<int> deciders{};
    const formats::RecordedTensor* layout = nullptr;
  };

  static int index_of(Value reference) { return root_of(reference).as<ir::Carried>()->index; }
  void make_stale(int memory, int except);

  Builder& b_;
  std::deque<Memory> memories_;
};

}  // namespace lowbeam::aten
