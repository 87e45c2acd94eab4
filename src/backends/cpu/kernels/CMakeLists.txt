lowbeam_library(kernels
  PUBLIC lowbeam_base
  PRIVATE hwy::hwy eigen)

# Highway compiles each of these once for each instruction set, by including it again. Eigen is slow to compile.
file(GLOB simd_sources CONFIGURE_DEPENDS simd_*.cpp)
set_source_files_properties(${simd_sources} linalg.cpp matrix_units.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(linalg.cpp PROPERTIES COMPILE_OPTIONS -O2)

# SSSE3 without SSE4 is not worth its build time. The GEMM tile is an array of vectors, which sizeless types forbid.
target_compile_definitions(lowbeam_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
if(NOT LOWBEAM_SANITIZE AND NOT LOWBEAM_SANITIZE_THREADS)
  target_compile_options(lowbeam_kernels PRIVATE $<$<CONFIG:Release>:-O3>)
endif()
