#include "sources.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "arrays.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/checkpoint.h"

namespace lowbeam::python {

namespace nb = nanobind;

std::vector<NamedTensor> weights_from(const nb::list& sources) {
  std::vector<NamedTensor> weights;
  for (const nb::handle source : sources) {
    if (nb::isinstance<nb::bytes>(source)) {
      std::ranges::move(formats::read_checkpoint(string_of(nb::cast<nb::bytes>(source))), std::back_inserter(weights));
      continue;
    }
    for (const auto [key, array] : nb::cast<nb::dict>(source)) {
      const auto name = nb::cast<std::string>(key);
      try {
        weights.push_back({name, tensor_from(array)});
      } catch (const Error& error) {
        fail("weight {}: {}", in_quotes(name), error.what());
      }
    }
  }
  return weights;
}

}  // namespace lowbeam::python
