// Simulates cuBLASLt, as its header documents it.
#include <cublasLt.h>

#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "simulator/machine.h"

namespace lowbeam::simulator {
namespace {

/// The attributes of a matrix layout, a matmul descriptor or a preference.
struct Attributes {
  std::map<int, std::string> values;

  template <class T>
  T get(int attribute, T fallback = {}) const {
    if (!values.contains(attribute)) return fallback;
    require(values.at(attribute).size() == sizeof(T), "an attribute has its documented size");
    std::memcpy(static_cast<void*>(&fallback), values.at(attribute).data(), sizeof(T));
    return fallback;
  }
};

Attributes& of(void* handle) { return *static_cast<Attributes*>(handle); }

cublasStatus_t set(void* handle, int attribute, const void* value, size_t size) {
  of(handle).values[attribute].assign(static_cast<const char*>(value), size);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Handle>
cublasStatus_t create(Handle* handle) {
  *handle = reinterpret_cast<Handle>(new Attributes());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

DType dtype_of(int32_t type) {
  return std::map<int, DType>{
      {CUDA_R_16F, DType::kF16}, {CUDA_R_16BF, DType::kBF16}, {CUDA_R_32F, DType::kF32}, {CUDA_R_64F, DType::kF64}}
      .at(type);
}

struct Matrix {
  Matrix(const void* first, cublasLtMatrixLayout_t layout, int32_t operation, int64_t alignment)
      : data(const_cast<void*>(first)),
        dtype(dtype_of(of(layout).get<int32_t>(CUBLASLT_MATRIX_LAYOUT_TYPE))),
        rows(of(layout).get<int64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(of(layout).get<int64_t>(CUBLASLT_MATRIX_LAYOUT_COLS)),
        batches(of(layout).get<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1)),
        column_stride(of(layout).get<int64_t>(CUBLASLT_MATRIX_LAYOUT_LD)),
        batch_stride(of(layout).get<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {
    require(rows > 0 && columns > 0 && column_stride >= rows, "a leading dimension is at least the number of rows");
    require(is_on_gpu(data, (index(batches - 1, rows - 1, columns - 1) + 1) * size_of(dtype)),
            "a matrix is on the GPU");
    require(reinterpret_cast<intptr_t>(data) % alignment == 0, "a matrix is aligned as the search was told");
    if (operation == CUBLAS_OP_T) std::swap(rows, columns), std::swap(row_stride, column_stride);
  }

  int64_t index(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }

  /// Returns one matrix of the batch, in row-major order if `are_rows` and otherwise in column-major order.
  std::vector<double> lines(int64_t batch, bool are_rows) const {
    std::vector<double> all(rows * columns);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j)
        all[are_rows ? i * columns + j : j * rows + i] = read(data, dtype, index(batch, i, j));
    }
    return all;
  }

  void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t batches;
  int64_t row_stride = 1;
  int64_t column_stride;
  int64_t batch_stride;
};

double gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

constexpr int64_t kWorkspace = 1024;

}  // namespace

// clang-format off
SIMULATED const char* cublasLtGetStatusString(cublasStatus_t) { return "a simulated error"; }
SIMULATED cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
SIMULATED cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
SIMULATED cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
SIMULATED cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
SIMULATED cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) { return create(handle); }
SIMULATED cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { return destroy(handle); }
// clang-format on

SIMULATED cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                          cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                          size_t size) {
  return set(layout, attribute, value, size);
}

SIMULATED cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                                        cublasLtMatmulDescAttributes_t attribute, const void* value,
                                                        size_t size) {
  return set(operation, attribute, value, size);
}

SIMULATED cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                              cublasLtMatmulPreferenceAttributes_t attribute,
                                                              const void* value, size_t size) {
  return set(preference, attribute, value, size);
}

SIMULATED cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                                    uint64_t columns, int64_t leading) {
  create(layout);
  set(*layout, CUBLASLT_MATRIX_LAYOUT_TYPE, &type, sizeof(type));
  set(*layout, CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, sizeof(rows));
  set(*layout, CUBLASLT_MATRIX_LAYOUT_COLS, &columns, sizeof(columns));
  return set(*layout, CUBLASLT_MATRIX_LAYOUT_LD, &leading, sizeof(leading));
}

SIMULATED cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t arithmetic,
                                                  cudaDataType_t scale) {
  const Lock lock;
  require(arithmetic != CUBLAS_COMPUTE_16F && (arithmetic == CUBLAS_COMPUTE_64F) == (scale == CUDA_R_64F),
          "scales suit the arithmetic");
  counter("tf32") += arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 ? 1 : 0;
  create(operation);
  return set(*operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, &scale, sizeof(scale));
}

// The algorithm records the alignments that the preference promises, so that `cublasLtMatmul` can check them.
SIMULATED cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                                        cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                        cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                                        int, cublasLtMatmulHeuristicResult_t* results, int* found) {
  const Lock lock;
  require(of(preference).get<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) >= kWorkspace, "there is a workspace");
  *found = counter("refusals") != 0 ? 0 : 1;
  *results = {};
  results->workspaceSize = kWorkspace;
  for (int i = 0; i < 4; ++i)
    results->algo.data[i] = of(preference).get<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  return *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

SIMULATED cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha_at,
                                        const void* a_at, cublasLtMatrixLayout_t a_layout, const void* b_at,
                                        cublasLtMatrixLayout_t b_layout, const void* beta_at, const void* c_at,
                                        cublasLtMatrixLayout_t c_layout, void* d_at, cublasLtMatrixLayout_t d_layout,
                                        const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_size,
                                        cudaStream_t stream) {
  const Lock lock;
  const Attributes& settings = of(operation);
  const auto alignment = [&](int operand) { return static_cast<int64_t>(algorithm->data[operand]); };
  const Matrix a(a_at, a_layout, settings.get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA), alignment(0));
  const Matrix b(b_at, b_layout, settings.get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB), alignment(1));
  const Matrix c(c_at, c_layout, CUBLAS_OP_N, alignment(2));
  const Matrix d(d_at, d_layout, CUBLAS_OP_N, alignment(3));
  require(
      a.rows == d.rows && a.columns == b.rows && b.columns == d.columns && c.rows == d.rows && c.columns == d.columns,
      "shapes agree");
  require(a.batches == d.batches && b.batches == d.batches && c.batches == d.batches, "batches agree");
  require(a.dtype == b.dtype && c.dtype == d.dtype && (d.dtype == a.dtype || d.dtype == compute_type(a.dtype)),
          "types agree");
  require(workspace_size >= kWorkspace && is_on_gpu(workspace, kWorkspace) &&
              reinterpret_cast<intptr_t>(workspace) % 256 == 0,
          "the workspace is on the GPU, and aligned");
  const auto epilogue = settings.get<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT);
  const void* bias =
      (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0 ? settings.get<void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER) : nullptr;
  require(reinterpret_cast<intptr_t>(bias) % 16 == 0, "the bias is aligned");
  const DType scale_type = dtype_of(settings.get<int32_t>(CUBLASLT_MATMUL_DESC_SCALE_TYPE));

  if (only_plans()) return CUBLAS_STATUS_SUCCESS;
  enqueue(stream, [=, alpha = read(alpha_at, scale_type, 0), beta = read(beta_at, scale_type, 0)] {
    std::memset(workspace, 0xFF, kWorkspace);
    for (int64_t batch = 0; batch < d.batches; ++batch) {
      const std::vector<double> left = a.lines(batch, true);
      const std::vector<double> right = b.lines(batch, false);
      for (int64_t j = 0; j < d.columns; ++j) {
        for (int64_t i = 0; i < d.rows; ++i) {
          double x = 0;
          for (int64_t k = 0; k < a.columns; ++k) x += left[i * a.columns + k] * right[j * a.columns + k];
          x = alpha * x + (beta == 0 ? 0 : beta * read(c.data, c.dtype, c.index(batch, i, j)));
          if (bias != nullptr) x += read(bias, d.dtype, i);
          write(d.data, d.dtype, d.index(batch, i, j), (epilogue & CUBLASLT_EPILOGUE_GELU) != 0 ? gelu(x) : x);
        }
      }
    }
  });
  ++counter("matmuls");
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace lowbeam::simulator
