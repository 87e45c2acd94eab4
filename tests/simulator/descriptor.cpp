#include "simulator/descriptor.h"

#include <iostream>

namespace lowbeam::simulator {

std::ostream& operator<<(std::ostream& out, const Descriptor& descriptor) {
  out << descriptor.type << ' ' << descriptor.values.size() << ' ' << descriptor.children.size() << ' ';
  for (const auto& [attribute, bytes] : descriptor.values) {
    out << attribute << ' ' << bytes.size() << ' ';
    for (const char byte : bytes) out << int{byte} << ' ';
  }
  for (const auto& [attribute, children] : descriptor.children) {
    out << attribute << ' ' << children.size() << ' ';
    for (const Descriptor& child : children) out << child;
  }
  return out;
}

std::istream& operator>>(std::istream& in, Descriptor& descriptor) {
  const auto next = [&] {
    int number = 0;
    in >> number;
    return number;
  };
  descriptor.type = static_cast<cudnnBackendDescriptorType_t>(next());
  int values = next();
  int lists = next();
  for (; values > 0; --values) {
    std::string& bytes = descriptor.values[next()];
    bytes.resize(next());
    for (char& byte : bytes) byte = static_cast<char>(next());
  }
  for (; lists > 0; --lists) {
    std::vector<Descriptor>& children = descriptor.children[next()];
    children.resize(next());
    for (Descriptor& child : children) in >> child;
  }
  return in;
}

}  // namespace lowbeam::simulator
