#include "backends/cuda/nvidia/blas.h"

#include <cublasLt.h>

#include "backends/cuda/nvidia/driver.h"
#include "base/error.h"
#include "base/scalar.h"

#define LOWBEAM_BLAS(name, ...) check_blas(LOWBEAM_FROM(cublas(), name)(__VA_ARGS__), #name)

namespace lowbeam::cuda {
namespace {

/// The workspace size that NVIDIA recommends for sm_90.
constexpr uint64_t kMaxBlasWorkspace = 32 << 20;

const Library& cublas() {
  static const Library library = from_toolkit("cublasLt");
  return library;
}

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("{} failed: {}", call, LOWBEAM_FROM(cublas(), cublasLtGetStatusString)(status));
}

cudaDataType_t native(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

// An attribute's value must have exactly the type that cublasLt.h documents for it.

using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;
using Operation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
using Preference = std::shared_ptr<cublasLtMatmulPreferenceOpaque_t>;

void set(const Layout& layout, cublasLtMatrixLayoutAttribute_t attribute, auto value) {
  LOWBEAM_BLAS(cublasLtMatrixLayoutSetAttribute, layout.get(), attribute, &value, sizeof(value));
}

void set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, auto value) {
  LOWBEAM_BLAS(cublasLtMatmulDescSetAttribute, operation.get(), attribute, static_cast<const void*>(&value),
               sizeof(value));
}

void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
  LOWBEAM_BLAS(cublasLtMatmulPreferenceSetAttribute, preference.get(), attribute, &value, sizeof(value));
}

Layout layout_of(const ColumnMajor& matrix, DType dtype, int64_t batches) {
  cublasLtMatrixLayout_t made = nullptr;
  LOWBEAM_BLAS(cublasLtMatrixLayoutCreate, &made, native(dtype), matrix.rows, matrix.columns, matrix.leading);
  Layout layout(made, LOWBEAM_FROM(cublas(), cublasLtMatrixLayoutDestroy));
  if (batches > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batches));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{matrix.batch_stride});
  }
  return layout;
}

Operation operation_of(const GemmProblem& problem, bool allows_tf32) {
  cublasComputeType_t arithmetic = problem.operand_type == DType::kF64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (problem.operand_type == DType::kF32 && allows_tf32) arithmetic = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t made = nullptr;
  LOWBEAM_BLAS(cublasLtMatmulDescCreate, &made, arithmetic, native(compute_type(problem.operand_type)));
  Operation operation(made, LOWBEAM_FROM(cublas(), cublasLtMatmulDescDestroy));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{problem.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t{problem.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  const uint32_t epilogue =
      (problem.has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) | (problem.has_gelu ? CUBLASLT_EPILOGUE_GELU : 0);
  if (epilogue != 0) set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  // A placeholder: the heuristic looks only at the alignment of this address.
  if (problem.has_bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{16});
  return operation;
}

Preference preference_of(const GemmProblem& problem) {
  cublasLtMatmulPreference_t made = nullptr;
  LOWBEAM_BLAS(cublasLtMatmulPreferenceCreate, &made);
  Preference preference(made, LOWBEAM_FROM(cublas(), cublasLtMatmulPreferenceDestroy));
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxBlasWorkspace);
  // The other schemes keep partial sums in the result's type.
  set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(problem.a.alignment));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(problem.b.alignment));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      static_cast<uint32_t>(problem.c.value_or(problem.d).alignment));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, static_cast<uint32_t>(problem.d.alignment));
  return preference;
}

}  // namespace

Blas::Blas(bool allows_tf32) : allows_tf32_(allows_tf32) {
  cublasLtHandle_t handle = nullptr;
  LOWBEAM_BLAS(cublasLtCreate, &handle);
  handle_.reset(handle, LOWBEAM_FROM(cublas(), cublasLtDestroy));
}

Answer Blas::solve(const GemmProblem& problem) const {
  const Operation operation = operation_of(problem, allows_tf32_);
  const Layout a = layout_of(problem.a, problem.operand_type, problem.batches);
  const Layout b = layout_of(problem.b, problem.operand_type, problem.batches);
  const Layout d = layout_of(problem.d, problem.result_type, problem.batches);
  const Layout c = problem.c ? layout_of(*problem.c, problem.result_type, problem.batches) : d;

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = LOWBEAM_FROM(cublas(), cublasLtMatmulAlgoGetHeuristic)(
      static_cast<cublasLtHandle_t>(handle_.get()), operation.get(), a.get(), b.get(), c.get(), d.get(),
      preference_of(problem).get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_blas(status, "cublasLtMatmulAlgoGetHeuristic");
  if (status != CUBLAS_STATUS_SUCCESS || found == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
    return Refusal{"cuBLASLt has no kernel for these dtypes, layouts and epilogue"};
  }

  const Scalar alpha(compute_type(problem.operand_type), 1);
  const Scalar beta(alpha.dtype(), problem.c ? 1 : 0);
  const auto start = [=, handle = handle_](std::span<void* const> operands, void* workspace, Stream stream) {
    if (problem.has_bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[3]);
    LOWBEAM_BLAS(cublasLtMatmul, static_cast<cublasLtHandle_t>(handle.get()), operation.get(), alpha.data(),
                 operands[1], a.get(), operands[2], b.get(), beta.data(), problem.c ? operands.back() : operands[0],
                 c.get(), operands[0], d.get(), &best.algo, workspace, best.workspaceSize, native(stream));
  };
  return Solution{static_cast<int64_t>(best.workspaceSize), start};
}

}  // namespace lowbeam::cuda
