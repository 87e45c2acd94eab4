// Interprets the operations that cuDNN's front end builds for attention and convolution. A fully masked row of scores
// gives NaNs.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/tensor.h"
#include "simulator/descriptor.h"
#include "simulator/machine.h"

namespace lowbeam::simulator {
namespace {

int64_t dot(const Extents& a, const Extents& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

void for_each_index(const Extents& sizes, const auto& visit) {
  Extents index(sizes.size());
  for (int64_t left = element_count(sizes); left > 0; --left) {
    visit(index);
    for (size_t axis = sizes.size(); axis-- > 0; index[axis] = 0) {
      if (++index[axis] < sizes[axis]) break;
    }
  }
}

struct Array {
  Extents sizes;
  Extents strides = dense_strides(sizes);
  std::vector<double> elements = std::vector<double>(element_count(sizes));

  /// The element for an index into an array of the sizes `larger`, over which this array's elements are repeated.
  double& broadcast_at(const Extents& index, const Extents& larger) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      offset += index[axis] * sizes[axis] / larger[axis] * strides[axis];
    return elements[offset];
  }
  double& operator[](const Extents& index) { return elements[dot(index, strides)]; }

  static Array of(const Extents& sizes, const auto& element) {
    Array array{sizes};
    for_each_index(sizes, [&](const Extents& index) { array[index] = element(index); });
    return array;
  }
};

/// A batched matmul of [batch, heads, rows, columns] arrays. `b` may have fewer heads.
Array multiply(Array& a, Array& b) {
  require(a.sizes[3] == b.sizes[2] && a.sizes[0] == b.sizes[0] && a.sizes[1] % b.sizes[1] == 0,
          "a matmul's operands agree");
  return Array::of({a.sizes[0], a.sizes[1], a.sizes[2], b.sizes[3]}, [&](const Extents& i) {
    const double* row = &a[{i[0], i[1], i[2], 0}];
    const double* column = &b[{i[0], i[1] / (a.sizes[1] / b.sizes[1]), 0, i[3]}];
    double sum = 0;
    for (int64_t k = 0; k < a.sizes[3]; ++k) sum += row[k] * column[k * b.sizes[3]];
    return sum;
  });
}

class Interpreter {
 public:
  explicit Interpreter(const std::map<int64_t, void*>& addresses) : addresses_(addresses) {}

  void run(const Descriptor& op) {
    note_lengths(op);
    switch (op.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return store(op[CUDNN_ATTR_OPERATION_MATMUL_CDESC], multiply(load(op[CUDNN_ATTR_OPERATION_MATMUL_ADESC]),
                                                                     load(op[CUDNN_ATTR_OPERATION_MATMUL_BDESC])));
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return map(op);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(op);
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR: return attend(op);
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR: return convolve(op);
      default: require(false, "an operation is supported");
    }
  }

 private:
  static Extents sizes_of(const Descriptor& tensor) { return tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS); }

  static DType dtype_of(const Descriptor& tensor) {
    const auto type = tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    if (type == CUDNN_DATA_INT32 || type == CUDNN_DATA_INT64)
      return type == CUDNN_DATA_INT32 ? DType::kI32 : DType::kI64;
    return type == CUDNN_DATA_HALF ? DType::kF16 : type == CUDNN_DATA_BFLOAT16 ? DType::kBF16 : DType::kF32;
  }

  /// Notes which tables give the true sizes of an operation's ragged tensors, and along which axes.
  void note_lengths(const Descriptor& op) {
    const auto note = [&](int port, int axis, int table) {
      if (!op.children.contains(port) || !op.children.contains(table)) return;
      lengths_[op[port].one(CUDNN_ATTR_TENSOR_UNIQUE_ID)] = {axis, &load(op[table])};
    };
    note(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, 2, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC);
    note(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, 2, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC);
    note(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, 2, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC);
    note(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, 2, CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC);
    note(CUDNN_ATTR_OPERATION_MATMUL_ADESC, 2, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC);
    note(CUDNN_ATTR_OPERATION_MATMUL_CDESC, 2, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC);
    note(CUDNN_ATTR_OPERATION_MATMUL_BDESC, 3, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC);
    note(CUDNN_ATTR_OPERATION_MATMUL_BDESC, 2, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC);
  }

  /// Calls `visit` with each index and the address of its element, except beyond the true sizes of a ragged tensor.
  void for_each_element(const Descriptor& tensor, const auto& visit) {
    const int64_t id = tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    auto* const first = static_cast<char*>(addresses_.at(id));
    const bool is_by_value = tensor.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0;
    require(is_by_value || reinterpret_cast<intptr_t>(first) % tensor.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
            "a tensor is aligned");
    const bool is_ragged = tensor.children.contains(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
    const Array* starts = is_ragged ? &load(tensor[CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC]) : nullptr;
    const Extents strides = tensor.list(CUDNN_ATTR_TENSOR_STRIDES);
    const int64_t width = size_of(dtype_of(tensor));
    for_each_index(sizes_of(tensor), [&](const Extents& index) {
      int64_t offset = dot(index, strides);
      if (is_ragged) {
        const auto [axis, lengths] = lengths_.at(id);
        if (static_cast<double>(index[axis]) >= lengths->elements[index[0]]) return;
        offset += static_cast<int64_t>(starts->elements[index[0]]) - index[0] * strides[0];
        require(static_cast<double>(offset) < starts->elements[index[0] + 1], "ragged items do not overlap");
      }
      require(is_by_value || is_on_gpu(first + offset * width, width), "a tensor is on the GPU");
      visit(index, first + offset * width);
    });
  }

  Array& load(const Descriptor& tensor) {
    const int64_t id = tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    if (!arrays_.contains(id)) {
      Array array{sizes_of(tensor)};
      for_each_element(
          tensor, [&, dtype = dtype_of(tensor)](const Extents& index, void* at) { array[index] = read(at, dtype, 0); });
      arrays_.emplace(id, std::move(array));
    }
    return arrays_.at(id);
  }

  void store(const Descriptor& tensor, Array array) {
    require(array.sizes == sizes_of(tensor), "a result has the sizes that its operation gives");
    if (tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 0) {
      for_each_element(
          tensor, [&, dtype = dtype_of(tensor)](const Extents& index, void* at) { write(at, dtype, 0, array[index]); });
    }
    arrays_.emplace(tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID), std::move(array));
  }

  void map(const Descriptor& op) {
    const Descriptor& settings = op[CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR];
    const auto mode = settings.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const Descriptor& result = op[CUDNN_ATTR_OPERATION_POINTWISE_YDESC];
    const Extents sizes = sizes_of(result);
    std::vector<Array*> in;
    for (const int port : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                           CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
      if (op.children.contains(port)) in.push_back(&load(op[port]));
    }
    store(result, Array::of(sizes, [&](const Extents& index) -> double {
            const auto at = [&](int operand) { return in.at(operand)->broadcast_at(index, sizes); };
            switch (mode) {
              case CUDNN_POINTWISE_ADD: return at(0) + at(1);
              case CUDNN_POINTWISE_SUB: return at(0) - at(1);
              case CUDNN_POINTWISE_MUL: return at(0) * at(1);
              case CUDNN_POINTWISE_DIV: return at(0) / at(1);
              case CUDNN_POINTWISE_EXP: return std::exp(at(0));
              case CUDNN_POINTWISE_LOG: return std::log(at(0));
              case CUDNN_POINTWISE_CMP_GE: return at(0) >= at(1) ? 1 : 0;
              case CUDNN_POINTWISE_CMP_LT: return at(0) < at(1) ? 1 : 0;
              case CUDNN_POINTWISE_LOGICAL_AND: return at(0) * at(1);
              case CUDNN_POINTWISE_BINARY_SELECT: return at(2) != 0 ? at(0) : at(1);
              case CUDNN_POINTWISE_GEN_INDEX:
                return static_cast<double>(index[settings.one(CUDNN_ATTR_POINTWISE_AXIS)]);
              default: return require(false, "a pointwise mode is supported"), 0;
            }
          }));
  }

  void reduce(const Descriptor& op) {
    Array& x = load(op[CUDNN_ATTR_OPERATION_REDUCTION_XDESC]);
    const bool is_sum =
        op[CUDNN_ATTR_OPERATION_REDUCTION_DESC].one<int>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_ADD;
    const Descriptor& result = op[CUDNN_ATTR_OPERATION_REDUCTION_YDESC];
    Array totals = Array::of(sizes_of(result), [&](const Extents&) { return is_sum ? 0 : -HUGE_VAL; });
    for_each_index(x.sizes, [&](const Extents& index) {
      double& total = totals.broadcast_at(index, x.sizes);
      total = is_sum ? total + x[index] : std::max(total, x[index]);
    });
    store(result, totals);
  }

  void attend(const Descriptor& op) {
    Array& keys = load(op[CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC]);
    Array transposed = Array::of({keys.sizes[0], keys.sizes[1], keys.sizes[3], keys.sizes[2]}, [&](const Extents& i) {
      return keys[{i[0], i[1], i[3], i[2]}];
    });
    Array scores = multiply(load(op[CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC]), transposed);
    const double scale = load(op[CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC]).elements[0];
    for (size_t first = 0; first < scores.elements.size(); first += scores.sizes[3]) {
      const std::span row = std::span(scores.elements).subspan(first, scores.sizes[3]);
      if (op.children.contains(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC)) {
        const double count = load(op[CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC]).elements[first / scores.strides[0]];
        std::ranges::fill(row.subspan(static_cast<size_t>(count)), -HUGE_VAL);
      }
      const double max_score = std::ranges::max(row);
      double total = 0;
      for (double& score : row) total += score = std::exp((score - max_score) * scale);
      for (double& score : row) score /= total;
    }
    store(op[CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC], multiply(scores, load(op[CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC])));
  }

  void convolve(const Descriptor& op) {
    Array& x = load(op[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X]);
    Array& filters = load(op[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W]);
    const Descriptor& window = op[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC];
    require(window.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION && x.sizes.size() >= 4,
            "a convolution is a cross-correlation");
    const Extents stride = window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const Extents dilation = window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Extents before = window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    const Extents after = window.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    Extents sizes = {x.sizes[0], filters.sizes[0]};
    for (size_t i = 0; i < stride.size(); ++i) {
      sizes.push_back(
          (x.sizes[i + 2] + before[i] + after[i] - (filters.sizes[i + 2] - 1) * dilation[i] - 1) / stride[i] + 1);
    }
    const int64_t per_group = filters.sizes[0] / (x.sizes[1] / filters.sizes[1]);
    const Extents taps(filters.sizes.begin() + 1, filters.sizes.end());
    store(op[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y], Array::of(sizes, [&](const Extents& out) {
            const double* weight = &filters.elements[out[1] * filters.strides[0]];
            Extents in = out;
            double sum = 0;
            for_each_index(taps, [&](const Extents& tap) {
              in[1] = out[1] / per_group * taps[0] + tap[0];
              bool is_inside = true;
              for (size_t i = 0; i < stride.size(); ++i) {
                in[i + 2] = out[i + 2] * stride[i] + tap[i + 1] * dilation[i] - before[i];
                is_inside = is_inside && in[i + 2] >= 0 && in[i + 2] < x.sizes[i + 2];
              }
              sum += (is_inside ? x[in] : 0) * *weight++;
            });
            return sum;
          }));
  }

  const std::map<int64_t, void*>& addresses_;
  std::map<int64_t, Array> arrays_;
  std::map<int64_t, std::pair<int, const Array*>> lengths_;
};

}  // namespace

void run_operations(const std::vector<Descriptor>& operations, const std::map<int64_t, void*>& addresses) {
  Interpreter interpreter(addresses);
  for (const Descriptor& operation : operations) interpreter.run(operation);
}

}  // namespace lowbeam::simulator
