// A descriptor of cuDNN's backend API: a type, and a list of values for each attribute.
#pragma once

#include <cudnn.h>

#include <cstring>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

namespace lowbeam::simulator {

struct Descriptor {
  cudnnBackendDescriptorType_t type{};
  std::map<int, std::string> values{};
  std::map<int, std::vector<Descriptor>> children{};

  template <class T = int64_t>
  std::vector<T> list(int attribute) const {
    const std::string& bytes = values.at(attribute);
    std::vector<T> items(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
    return items;
  }

  template <class T = int64_t>
  T one(int attribute) const {
    return values.contains(attribute) ? list<T>(attribute).at(0) : T{};
  }

  const Descriptor& operator[](int attribute) const { return children.at(attribute).at(0); }
};

// The text that stands for the JSON of a plan.
std::ostream& operator<<(std::ostream& out, const Descriptor& descriptor);
std::istream& operator>>(std::istream& in, Descriptor& descriptor);

/// `addresses` maps the id of each non-virtual tensor to its memory.
void run_operations(const std::vector<Descriptor>& operations, const std::map<int64_t, void*>& addresses);

}  // namespace lowbeam::simulator
