add_subdirectory(kernels)
add_subdirectory(runtime)

lowbeam_library(cpu
  SOURCES attention_step.cpp checksums.cpp column_sum_step.cpp
          convolution_step.cpp depthwise_step.cpp fused_assembler.cpp fused_program.cpp gemm_step.cpp
          grouped_convolution_step.cpp grouped_gemm_step.cpp indexing_step.cpp integer_layers.cpp iota_step.cpp
          left_factor.cpp lowering.cpp map_step.cpp output_memory.cpp packing.cpp patches.cpp plan.cpp preparation.cpp
          product.cpp quantized_factor.cpp sequence_step.cpp session.cpp shared_weights.cpp streamed_weights.cpp
          target.cpp weights.cpp winograd_step.cpp
  PUBLIC lowbeam_kernels lowbeam_runtime lowbeam_plan lowbeam_passes
  PRIVATE lowbeam_reference xxhash)
