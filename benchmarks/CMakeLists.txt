add_executable(lowbeam_matmuls EXCLUDE_FROM_ALL machine_limits.cpp matmuls.cpp)
target_link_libraries(lowbeam_matmuls PRIVATE lowbeam_engine lowbeam_cpu)
set_target_properties(lowbeam_matmuls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The limits are those of this very processor.
set_source_files_properties(machine_limits.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-ffp-contract=fast")
