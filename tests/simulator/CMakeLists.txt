# Links give this library the names of five NVIDIA libraries. LOWBEAM_CUDA_PATH points lowbeam at its folder.
add_library(simulated_gpu SHARED blas.cpp descriptor.cpp dnn.cpp dnn_operations.cpp host_compiler.cpp kernels.cpp machine.cpp)
target_include_directories(simulated_gpu PRIVATE ..)
target_link_libraries(simulated_gpu PRIVATE lowbeam_base cuda_headers xxhash ${CMAKE_DL_LIBS})
target_link_options(simulated_gpu PRIVATE -Wl,-Bsymbolic)
target_compile_options(simulated_gpu PRIVATE -O1)

set(folder ${PROJECT_BINARY_DIR}/simulator)
target_compile_definitions(simulated_gpu PRIVATE
  LOWBEAM_HOST_COMPILER="${CMAKE_CXX_COMPILER}" LOWBEAM_ROOT="${PROJECT_SOURCE_DIR}"
  LOWBEAM_SIMULATOR_CACHE="${folder}/libraries")
set_target_properties(simulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} UNITY_BUILD OFF)
file(MAKE_DIRECTORY ${folder})
foreach(name libcuda.so.1 libcudnn.so.9 libcublasLt.so.${cuda_major} libcudart.so.${cuda_major} libnvrtc.so.${cuda_major})
  file(CREATE_LINK libsimulated_gpu.so ${folder}/${name} SYMBOLIC)
endforeach()

# The same folder again, but with the real cuDNN behind `deviceless.cpp`.
add_library(deviceless SHARED deviceless.cpp)
target_link_libraries(deviceless PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(deviceless PRIVATE -Wl,-Bsymbolic -Wl,-soname,libcuda.so.1)
set_target_properties(deviceless PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}/deviceless NO_SONAME ON)
file(MAKE_DIRECTORY ${folder}/deviceless)
foreach(name libcuda.so.1 libcublasLt.so.${cuda_major} libcudart.so.${cuda_major} libnvrtc.so.${cuda_major})
  file(CREATE_LINK ../libsimulated_gpu.so ${folder}/deviceless/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK libdeviceless.so ${folder}/deviceless/libcudnn.so.9 SYMBOLIC)
