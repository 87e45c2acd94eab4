#pragma once

#include <cstddef>
#include <functional>

namespace lowbeam {

template <class T>
void hash_into(size_t& seed, const T& value) {
  seed = (seed ^ (seed >> 29) ^ std::hash<T>{}(value)) * 0x9E3779B97F4A7C15U;
}

}  // namespace lowbeam
