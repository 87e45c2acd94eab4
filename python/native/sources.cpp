#include "sources.h"

#include <nanobind/stl/string.h>

#include "arrays.h"
#include "base/error.h"
#include "base/text.h"

namespace lowbeam::python {

namespace nb = nanobind;

GivenWeights weights_from(const nb::list& sources) {
  GivenWeights weights;
  for (const nb::handle source : sources) {
    if (nb::isinstance<nb::tuple>(source)) {
      weights.add_checkpoint(string_of(nb::cast<nb::bytes>(source[0])), nb::cast<bool>(source[1]));
      continue;
    }
    for (const auto [key, array] : nb::cast<nb::dict>(source)) {
      const auto name = nb::cast<std::string>(key);
      try {
        weights.tensors.push_back({name, tensor_from(array)});
      } catch (const Error& error) {
        fail("weight {}: {}", in_quotes(name), error.what());
      }
    }
  }
  return weights;
}

}  // namespace lowbeam::python
