#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "base/tensor.h"
#include "formats/zip_reader.h"

namespace lowbeam::formats {

/// Accepts either byte order, and C or Fortran order. A complex array gets a last axis for its parts.
Tensor read_npy(const Bytes& file);
std::vector<NamedTensor> read_npz(const ZipReader& archive, const std::function<bool(const std::string&)>& is_wanted);
void write_npz(OutputFile& file, std::span<const NamedTensor> tensors);

}  // namespace lowbeam::formats
