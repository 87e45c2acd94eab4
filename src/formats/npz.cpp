#include "formats/npz.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/error.h"
#include "base/file_names.h"
#include "base/limits.h"
#include "base/scanner.h"
#include "base/text.h"
#include "formats/complex.h"
#include "formats/zip_writer.h"

namespace lowbeam::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
/// NumPy has no bfloat16 and no float8.
constexpr std::array<std::string_view, kAllDTypes.size()> kDescriptions = {
    "|b1", "|u1", "|i1", "<i2", "<i4", "<i8", "<f2", "", "<f4", "<f8", "<u2", "<u4", "<u8", "", ""};

struct Header {
  std::string description;
  bool fortran_order = false;
  Extents shape;
};

Extents parse_shape(Scanner& in) {
  Extents shape;
  in.expect("(");
  in.items_until(")", [&] {
    if (std::ssize(shape) == limits::kRank.max) limits::kRank.refuse("the array");
    shape.push_back(in.integer());
  });
  return shape;
}

Header parse_header(std::string_view text) {
  Header header;
  Scanner in(text, "the array's header");
  in.expect("{");
  in.items_until("}", [&] {
    const std::string key = in.string();
    in.expect(":");
    if (key == "descr") {
      if (in.at("[")) fail("the array holds records; save each field as an array of its own");
      header.description = in.string();
    } else if (key == "fortran_order") {
      header.fortran_order = in.accept("True");
      if (!header.fortran_order) in.expect("False");
    } else if (key == "shape") {
      header.shape = parse_shape(in);
    } else {
      fail("the array's header has the unknown key {}; save it again with numpy.save", in_quotes(key));
    }
  });
  return header;
}

struct ElementType {
  /// For a complex number, the dtype of its parts.
  DType dtype;
  bool is_complex;
  bool is_big_endian;
};

/// `description` is a byte order, a kind and a size: "<f4".
ElementType element_type(std::string_view description) {
  if (description.size() > 1 && std::string_view("<>|=").find(description[0]) != std::string_view::npos) {
    const std::string_view code = description.substr(1);
    const std::string_view part = code == "c8" ? "f4" : code == "c16" ? "f8" : code;
    for (const DType dtype : kAllDTypes) {
      const std::string_view known = kDescriptions[static_cast<size_t>(dtype)];
      if (!known.empty() && known.substr(1) == part) return {dtype, part != code, description[0] == '>'};
    }
  }
  fail("the array's dtype, {}, is not supported; save floats, integers or bools", in_quotes(description));
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  const Bytes bytes = Bytes::copy_of(tensor.bytes().text());
  const int64_t width = size_of(tensor.dtype());
  for (int64_t at = 0; at < bytes.size(); at += width) std::reverse(bytes.data() + at, bytes.data() + at + width);
  return {tensor.dtype(), tensor.shape(), tensor.strides(), bytes};
}

Bytes npy_header(const NamedTensor& named) {
  const DType dtype = named.tensor.dtype();
  std::string_view description = kDescriptions[static_cast<size_t>(dtype)];
  Extents sizes = named.tensor.shape();
  if (named.is_complex) {
    if (is_half(dtype)) fail("{} is complex32, which NumPy lacks; cast it in the model", named.name);
    description = dtype == DType::kF32 ? "<c8" : "<c16";
    sizes.pop_back();
  }
  if (description.empty()) {
    fail("{} is {}, which NumPy lacks; write a .safetensors file instead", named.name, name_of(dtype));
  }
  const std::string shape = join(
      sizes, [](int64_t size) { return fmt::format("{},", size); }, " ");
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", description, shape);
  constexpr int64_t kPrefixSize = kMagic.size() + 4;
  text.resize(round_up(kPrefixSize + std::ssize(text) + 1, 64) - kPrefixSize, ' ');
  text.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xFF),
                                          static_cast<char>(text.size() >> 8)};
  return Bytes::copy_of(std::string(kMagic) + version_and_length + text);
}

}  // namespace

Tensor read_npy(const Bytes& file) {
  limits::kFileSize.check(file.size(), "the file");
  if (!file.text().starts_with(kMagic)) fail("it is not a NumPy array");
  const int64_t length_at = std::ssize(kMagic) + 2;
  const int64_t length_size = file.slice(std::ssize(kMagic), 1).text() == "\x01" ? 2 : 4;
  int64_t length = 0;
  std::memcpy(&length, file.slice(length_at, length_size).data(), length_size);
  const Header header = parse_header(file.slice(length_at + length_size, length).text());
  const ElementType type = element_type(header.description);

  Extents strides = dense_strides(header.shape);
  if (header.fortran_order) {
    strides = dense_strides(Extents(header.shape.rbegin(), header.shape.rend()));
    std::ranges::reverse(strides);
  }
  const int64_t start = length_at + length_size + length;
  const Bytes data = file.slice(start, file.size() - start);
  const Tensor stored = type.is_complex ? complex_view(flat_tensor(type.dtype, data), header.shape, strides)
                                        : Tensor(type.dtype, header.shape, strides, data);
  return type.is_big_endian ? with_bytes_swapped(stored) : stored;
}

std::vector<NamedTensor> read_npz(const ZipReader& archive, const std::function<bool(const std::string&)>& is_wanted) {
  std::vector<NamedTensor> tensors;
  for (const std::string& entry : archive.names()) {
    const std::string name = has_extension(entry, kSuffix) ? entry.substr(0, entry.size() - kSuffix.size()) : entry;
    if (!is_wanted(name)) continue;
    try {
      tensors.push_back({name, read_npy(archive.read(entry))});
    } catch (const Error& error) {
      fail("cannot read array {}: {}", in_quotes(name), error.what());
    }
  }
  return tensors;
}

void write_npz(OutputFile& file, std::span<const NamedTensor> tensors) {
  std::vector<ZipEntry> entries;
  for (const NamedTensor& named : tensors) {
    entries.push_back({named.name + std::string(kSuffix), {npy_header(named), named.tensor.dense().bytes()}});
  }
  write_zip(file, entries);
}

}  // namespace lowbeam::formats
