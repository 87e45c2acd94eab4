#pragma once

#include <vector>

#include "base/tensor.h"

namespace lowbeam::formats {

/// The tensors in what `torch.save` wrote, in flattened order, each named by the innermost dictionary key above it.
/// The pickle is read as data: nothing that it names is ever called, and any object but a tensor or a plain
/// container is refused.
std::vector<NamedTensor> read_saved_tensors(const Bytes& file);

/// The tensors among the attributes of a saved tensor subclass, each named by its path. All else is passed over.
std::vector<NamedTensor> read_wrapped_tensors(const Bytes& file);

}  // namespace lowbeam::formats
