add_subdirectory(nvidia)

lowbeam_library(cuda
  SOURCES attention_step.cpp context.cpp convolution_step.cpp definition.cpp fused_step.cpp gemm_step.cpp
          indexing_step.cpp kernel.cpp layouts.cpp library_step.cpp lowering.cpp one_query_step.cpp plan.cpp
          program.cpp replay.cpp sequence_step.cpp session.cpp target.cpp transfer.cpp weights.cpp
  PUBLIC lowbeam_nvidia lowbeam_plan lowbeam_passes)
