#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "formats/zip_reader.h"

namespace lowbeam::formats {

/// What to do with pickled objects other than tensors and containers. They are never constructed in either case.
enum class UnknownObjects : uint8_t { kRefuse, kSkip };

/// The tensors in a bare pickle. `storage` returns the bytes for a storage key.
std::vector<NamedTensor> unpickle(std::string_view pickle, const std::function<Bytes(std::string_view)>& storage,
                                  UnknownObjects unknown);

/// The tensors in what `torch.save` wrote, in flattened order, each named by the innermost dictionary key above it.
/// The pickle is read as data: nothing that it names is ever called, and any object but a tensor or a plain
/// container is refused.
std::vector<NamedTensor> read_saved_tensors(const Bytes& file);

/// The tensors among the attributes of a saved tensor subclass, each named by its path. Other objects are skipped.
std::vector<NamedTensor> read_wrapped_tensors(const Bytes& file);

bool is_from_torch_save(const ZipReader& archive);

/// Reads the state dict that was passed to `torch.save`, or the only one nested in it, as in a training checkpoint that
/// also holds an optimizer and settings. No code from the pickle is run.
std::vector<NamedTensor> read_state_dict(const ZipReader& archive);

}  // namespace lowbeam::formats
