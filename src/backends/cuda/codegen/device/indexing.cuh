#pragma once

#include "arithmetic.cuh"

/// Makes a position of an index from the data, or reports it and gives false.
inline bool settle_index(i64& index, i64 size, bool wraps, Fault* fault) {
  if (index < (wraps ? -size : 0) || index >= size) {
    fault->index = index;
    fault->has_happened = 1;
    return false;
  }
  if (index < 0) index += size;
  return true;
}

template <class Word, class T, class Step>
void combine_words(T* place, T update, Step step) {
  Word* word = reinterpret_cast<Word*>(place);
  for (Word seen = *word;;) {
    const Word found = atomicCAS(word, seen, from_bits<Word>(step(from_bits<T>(seen), update)));
    if (found == seen) return;
    seen = found;
  }
}

/// Other threads may be updating the same place.
template <class T, class Step>
void combine(T* place, T update, Step step) {
  if constexpr (kIsSame<T, flag>) {
    // An update either changes nothing or decides the result, and all that decide it agree.
    if (step(true, wide(update)) == step(false, wide(update))) *place = update;
  } else if constexpr (kIsSame<Step, by_sum> && kIsFloat<T>) {
    atomicAdd(place, update);
  } else if constexpr (kIsSame<Step, by_sum>) {
    atomicAdd(reinterpret_cast<u64*>(place), static_cast<u64>(update));
  } else if constexpr (sizeof(T) == 4) {
    combine_words<unsigned>(place, update, step);
  } else {
    combine_words<u64>(place, update, step);
  }
}
