add_subdirectory(kernels)
add_subdirectory(runtime)

lowbeam_library(cpu
  SOURCES attention_step.cpp fused_program.cpp gather_step.cpp gemm_step.cpp index_step.cpp lowering.cpp map_step.cpp
          plan.cpp session.cpp target.cpp weights.cpp
  PUBLIC lowbeam_kernels lowbeam_runtime lowbeam_plan lowbeam_passes)
