#include "formats/quantized_checkpoint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/json.h"

namespace lowbeam::formats {
namespace {

Tensor transposed(const Tensor& matrix) { return matrix.permuted(std::array{1, 0}); }

/// Each row of `words` is a little-endian stream of fields. Returns the first `length` of each, as uint8.
Tensor fields_of_rows(const Tensor& words, int bits, int64_t length) {
  const Tensor dense = words.dense();
  const auto [rows, width] = std::pair(dense.shape()[0], dense.shape()[1]);
  Tensor fields = Tensor::uninitialized(DType::kU8, {rows, length});
  auto* field = fields.data<uint8_t>();
  for (int64_t row = 0; row < rows; ++row) {
    const uint32_t* stream = dense.data<uint32_t>() + row * width;
    for (int64_t bit = 0; bit < length * bits; bit += bits) {
      const uint64_t next = bit % 32 + bits > 32 ? stream[bit / 32 + 1] : 0;
      *field++ = static_cast<uint8_t>((stream[bit / 32] | next << 32) >> bit % 32 & ((1U << bits) - 1));
    }
  }
  words.bytes().give_back_pages();
  return fields;
}

Tensor columns_of(const Tensor& matrix, std::span<const int64_t> indices) {
  const Tensor dense = matrix.dense();
  const int64_t size = size_of(matrix.dtype());
  Tensor chosen = Tensor::uninitialized(matrix.dtype(), {matrix.shape()[0], std::ssize(indices)});
  auto* to = chosen.data<std::byte>();
  for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
    for (const int64_t index : indices) {
      to = std::copy_n(dense.data<std::byte>() + (row * matrix.shape()[1] + index) * size, size, to);
    }
  }
  return chosen;
}

double mean_of(const Tensor& bytes) {
  const Tensor dense = bytes.dense();
  const int64_t total = std::accumulate(dense.data<uint8_t>(), dense.data<uint8_t>() + dense.count(), int64_t{0});
  return static_cast<double>(total) / static_cast<double>(dense.count());
}

/// Symmetric zero points are exactly half the range. Any others have the mean of their integers, since weights have a
/// mean of about 0. Where there is too little data to tell, it is the first format, which nearly all files have.
bool look_exact(std::span<QuantizedMatrix* const> matrices) {
  const auto are_all = [&](int offset) {
    return std::ranges::all_of(matrices, [&](const QuantizedMatrix* matrix) {
      const Tensor zero = matrix->zero.value().dense();
      return std::count(zero.data<uint8_t>(), zero.data<uint8_t>() + zero.count(),
                        (1 << (matrix->bits - 1)) - offset) == zero.count();
    });
  };
  if (are_all(0) || are_all(1)) return are_all(0);
  double excess = 0;
  double count = 0;
  for (const QuantizedMatrix* matrix : matrices) {
    const auto own = static_cast<double>(matrix->integers.count());
    excess += own * (mean_of(matrix->integers) - mean_of(matrix->zero.value()));
    count += own;
  }
  const double standard_error = (1 << matrices[0]->bits) / 4.0 / std::sqrt(count);
  return standard_error < 0.12 && std::abs(excess / count) < 0.25;
}

/// The tensors of one module.
class Layer {
 public:
  Layer(std::span<const NamedTensor> tensors, const std::string& module, int64_t count)
      : tensors_(tensors), module_(module), count_(count) {}

  QuantizedMatrix read(const QuantizerConfig& config) {
    if (find("qweight") == nullptr) return with_groups(compressed_tensors(), find("weight_g_idx"));
    const Tensor scale = transposed(floats("scales"));
    set_outputs(scale.shape()[0]);
    if (matrix("qweight", DType::kI32).shape()[1] != outputs_) return with_groups(awq(scale), nullptr);
    const Tensor indices =
        find("g_idx") != nullptr ? *find("g_idx") : groups_in_order(scale.shape()[1], config.group_size);
    return with_groups(gptq(scale), &indices);
  }

 private:
  const Tensor* find(std::string_view part) const { return find_tensor(tensors_, fmt::format("{}.{}", module_, part)); }

  [[noreturn]] void refuse(std::string_view part) const {
    const Tensor* found = find(part);
    fail("the quantized layer {} has {}, which no GPTQ, AWQ (GEMM) or compressed-tensors layer of {} integers has",
         in_quotes(module_),
         found == nullptr ? fmt::format("no {}", part) : fmt::format("a {} of {}", part, found->type_str()), count_);
  }

  const Tensor& matrix(std::string_view part, DType dtype) const {
    const Tensor* found = find(part);
    if (found == nullptr || found->rank() != 2 || found->dtype() != dtype || found->count() == 0) refuse(part);
    return *found;
  }

  /// One element stands for a matrix of one.
  Tensor floats(std::string_view part) const {
    const Tensor* found = find(part);
    if (found == nullptr || !is_float(found->dtype())) refuse(part);
    return found->count() == 1 ? found->reshaped({1, 1}) : matrix(part, found->dtype());
  }

  void set_outputs(int64_t outputs) {
    if (count_ == 0 || count_ % outputs != 0) refuse(find("scales") != nullptr ? "scales" : "weight_scale");
    outputs_ = outputs;
    inputs_ = count_ / outputs;
  }

  /// The width of fields of which `length` fill so many words.
  int bits_for(std::string_view part, int64_t words, int64_t length) const {
    for (const int bits : {4, 8, 2, 3}) {
      if (ceil_quotient(length * bits, 32) == words) return bits;
    }
    refuse(part);
  }

  Tensor unpacked(std::string_view part, const Tensor& words, int bits, int64_t rows, int64_t length) const {
    if (words.shape() != Extents{rows, ceil_quotient(length * bits, 32)}) refuse(part);
    return fields_of_rows(words, bits, length);
  }

  /// GPTQ lets the last group be short, so their number alone does not always tell their size.
  Tensor groups_in_order(int64_t groups, int64_t size) const {
    if (size <= 0) size = groups == 1 || std::has_single_bit<uint64_t>(inputs_ / groups) ? inputs_ / groups : 0;
    if (size == 0 || ceil_quotient(inputs_, size) != groups) {
      fail("the quantized layer {} has {} groups for {} inputs, and no g_idx; keep its quantize_config.json beside it",
           in_quotes(module_), groups, inputs_);
    }
    Tensor indices = Tensor::uninitialized(DType::kI64, {inputs_});
    for (int64_t i = 0; i < inputs_; ++i) indices.data<int64_t>()[i] = i / size;
    return indices;
  }

  QuantizedMatrix gptq(const Tensor& scale) const {
    const Tensor words = transposed(matrix("qweight", DType::kI32));
    const int bits = bits_for("qweight", words.shape()[1], inputs_);
    const Tensor integers = unpacked("qweight", words, bits, outputs_, inputs_);
    const Tensor zero = unpacked("qzeros", matrix("qzeros", DType::kI32), bits, scale.shape()[1], outputs_);
    return {.bits = bits, .integers = integers, .scale = scale, .zero = transposed(zero), .is_gptq = true};
  }

  QuantizedMatrix awq(const Tensor& scale) const {
    constexpr std::array kFieldOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};
    if (outputs_ % 8 != 0) refuse("scales");
    std::vector<int64_t> fields(outputs_);
    for (int64_t i = 0; i < outputs_; ++i) fields[i] = i / 8 * 8 + kFieldOfOutput.at(i % 8);
    const auto read_part = [&](std::string_view part, int64_t rows) {
      return transposed(columns_of(unpacked(part, matrix(part, DType::kI32), 4, rows, outputs_), fields));
    };
    return {4, read_part("qweight", inputs_), scale, read_part("qzeros", scale.shape()[1])};
  }

  /// Packed integers are offset by half their range, so that they are unsigned.
  QuantizedMatrix compressed_tensors() {
    const bool is_packed = find("weight_packed") != nullptr;
    const Tensor& stored = is_packed ? matrix("weight_packed", DType::kI32) : matrix("weight", DType::kI8);
    set_outputs(stored.shape()[0]);
    Tensor scale = floats("weight_scale");
    if (scale.count() == 1) scale = scale.view({outputs_, 1}, {0, 0});
    if (scale.shape()[0] != outputs_) refuse("weight_scale");
    const int bits = is_packed ? bits_for("weight_packed", stored.shape()[1], inputs_) : 8;
    QuantizedMatrix read{
        bits, is_packed ? unpacked("weight_packed", stored, bits, outputs_, inputs_) : stored, scale, {}};

    const Tensor* zero = find("weight_zero_point");
    if (zero != nullptr && is_packed && zero->dtype() == DType::kI32) {
      const Tensor words = transposed(matrix("weight_zero_point", DType::kI32));
      read.zero = transposed(unpacked("weight_zero_point", words, bits, scale.shape()[1], outputs_));
    } else if (zero != nullptr || is_packed) {
      const Tensor given = zero != nullptr ? zero->dense() : Tensor::filled({DType::kI8, 0}, {}).copy();
      if (given.dtype() != DType::kI8 || (given.count() != 1 && given.shape() != scale.shape())) {
        refuse("weight_zero_point");
      }
      read.zero = Tensor::uninitialized(read.integers.dtype(), scale.shape());
      for (int64_t i = 0; i < scale.count(); ++i) {
        read.zero->data<uint8_t>()[i] = given.data<uint8_t>()[i % given.count()] + (is_packed ? 1 << (bits - 1) : 0);
      }
    }
    return read;
  }

  /// `indices` may give each input's group. The inputs are then sorted by group, and unequal groups are divided into
  /// equal ones.
  QuantizedMatrix with_groups(QuantizedMatrix read, const Tensor* indices) const {
    const int64_t groups = read.scale.shape()[1];
    const std::string_view part = find("qweight") != nullptr ? "g_idx" : "weight_g_idx";
    if (indices == nullptr && inputs_ % groups == 0) return read;
    if (indices == nullptr || indices->shape() != Extents{inputs_} || is_float(indices->dtype())) refuse(part);
    const auto group_of = [&](int64_t input) { return indices->at(input).to_integer(); };
    const Tensor sorted = Tensor::uninitialized(DType::kI64, {inputs_});
    const std::span order(sorted.data<int64_t>(), inputs_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, group_of);
    if (group_of(order.front()) < 0 || group_of(order.back()) >= groups) {
      fail("the quantized layer {} has {} groups, but its {} names others", in_quotes(module_), groups, part);
    }
    int64_t size = inputs_;
    for (int64_t i = 1; i < inputs_; ++i) {
      if (group_of(order[i]) != group_of(order[i - 1])) size = std::gcd(size, i);
    }
    std::vector<int64_t> pieces;
    for (int64_t i = 0; i < inputs_; i += size) pieces.push_back(group_of(order[i]));
    read.scale = columns_of(read.scale, pieces);
    if (read.zero) read.zero = columns_of(*read.zero, pieces);
    if (std::ranges::is_sorted(order)) return read;
    read.integers = columns_of(read.integers, order);
    read.order = sorted;
    return read;
  }

  std::span<const NamedTensor> tensors_;
  const std::string& module_;
  int64_t count_;
  int64_t outputs_ = 0;
  int64_t inputs_ = 0;
};

/// Some transforms of compressed-tensors rotate a layer's input or output in each call.
void refuse_online_transforms(const Json& settings, const std::string& path) {
  for (const auto& [name, group] : settings["transform_config"]["config_groups"].members()) {
    for (const Json target : group["apply"].items()) {
      if (target["location"].string().starts_with("weight")) continue;
      fail("{}: the model transforms its activations by {}, which a checkpoint cannot add; quantize it without that",
           printable(path), in_quotes(name));
    }
  }
}

}  // namespace

QuantizerConfig QuantizerConfig::beside(const std::string& checkpoint, InputFiles& files) {
  namespace fs = std::filesystem;
  std::error_code absent;
  const fs::path folder =
      fs::is_directory(checkpoint, absent) ? fs::path(checkpoint) : fs::path(checkpoint).parent_path();
  QuantizerConfig config;
  for (const std::string_view name : {"config.json", "quantize_config.json"}) {
    const std::string path = folder / name;
    if (!fs::is_regular_file(path, absent)) continue;
    const JsonDocument document(files.map(path).text(), path);
    const Json settings = name == "config.json" ? document.root()["quantization_config"] : document.root();
    if (settings.is_null()) continue;
    refuse_online_transforms(settings, path);
    if (!settings["group_size"].is_null()) config.group_size = settings["group_size"].integer();
    config.has_exact_zeros = config.has_exact_zeros.value_or(false) ||
                             settings["checkpoint_format"].string_or_empty() == "gptq_v2" ||
                             settings["format"].string_or_empty() == "gptq_v2";
  }
  return config;
}

std::vector<std::string> quantized_modules(std::span<const NamedTensor> tensors) {
  std::vector<std::string> modules;
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.name.ends_with(".qweight") && !tensor.name.ends_with(".weight_scale")) continue;
    const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
    const Tensor* weight = find_tensor(tensors, module + ".weight");
    const bool is_stored_as_floats = weight != nullptr && is_float(weight->dtype());
    if (!is_stored_as_floats && std::ranges::count(modules, module) == 0) modules.push_back(module);
  }
  return modules;
}

QuantizedMatrix read_quantized_matrix(std::span<const NamedTensor> tensors, const std::string& module, int64_t count,
                                      const QuantizerConfig& config) {
  return Layer(tensors, module, count).read(config);
}

void correct_zero_points(std::vector<QuantizedMatrix*> matrices, const QuantizerConfig& config) {
  std::erase_if(matrices, [](const QuantizedMatrix* matrix) { return !matrix->is_gptq; });
  if (matrices.empty() || (config.has_exact_zeros ? *config.has_exact_zeros : look_exact(matrices))) return;
  for (QuantizedMatrix* matrix : matrices) {
    const Tensor& zero = matrix->zero.emplace(matrix->zero.value().copy());
    for (uint8_t& point : std::span(zero.data<uint8_t>(), zero.count()))
      point = (point + 1) & ((1 << matrix->bits) - 1);
  }
}

}  // namespace lowbeam::formats
