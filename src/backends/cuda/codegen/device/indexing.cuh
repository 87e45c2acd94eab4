// Bounds checks and atomic updates for gather and scatter.
#pragma once

#include "arithmetic.cuh"

/// Wraps a negative index if `wraps`. If the index is out of range, reports a fault and returns false.
inline bool normalize_index(i64& index, i64 size, bool wraps, Fault* fault) {
  if (index < (wraps ? -size : 0) || index >= size) {
    fault->index = index;
    fault->has_happened = 1;
    return false;
  }
  if (index < 0) index += size;
  return true;
}

template <class Word, class T, class Op>
void atomic_combine_by_cas(T* address, T update, Op op) {
  Word* word = reinterpret_cast<Word*>(address);
  for (Word seen = *word;;) {
    const Word found = atomicCAS(word, seen, from_bits<Word>(op(from_bits<T>(seen), update)));
    if (found == seen) return;
    seen = found;
  }
}

/// Applies `op` to `*address` and `update`, while other threads may be updating the same address.
template <class T, class Op>
void atomic_combine(T* address, T update, Op op) {
  if constexpr (kIsSame<T, bool8>) {
    // An update either changes nothing or decides the result, and all deciding updates store the same value.
    if (op(true, to_compute(update)) == op(false, to_compute(update))) *address = update;
  } else if constexpr (kIsSame<Op, by_sum> && kIsFloat<T>) {
    atomicAdd(address, update);
  } else if constexpr (kIsSame<Op, by_sum>) {
    atomicAdd(reinterpret_cast<u64*>(address), static_cast<u64>(update));
  } else if constexpr (sizeof(T) == 4) {
    atomic_combine_by_cas<unsigned>(address, update, op);
  } else {
    atomic_combine_by_cas<u64>(address, update, op);
  }
}
