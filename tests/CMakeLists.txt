add_compile_options(-O0) # the tests spend their time in the library, and build twice as fast
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(test_tensors STATIC cpp/support/tensors.cpp)
target_include_directories(test_tensors PUBLIC cpp)
target_link_libraries(test_tensors PUBLIC lowbeam_base GTest::gtest)

add_library(test_support STATIC cpp/support/decoders.cpp cpp/support/graphs.cpp cpp/support/random_graph.cpp)
target_link_libraries(test_support PUBLIC test_tensors lowbeam_generate lowbeam_cpu lowbeam_reference)

add_executable(lowbeam_random_graphs cpp/write_random_graphs.cpp)
target_link_libraries(lowbeam_random_graphs PRIVATE test_support lowbeam_aten)

add_executable(lowbeam_tests
  cpp/check_test.cpp
  cpp/convolution_test.cpp
  cpp/decoding_test.cpp
  cpp/engine_test.cpp
  cpp/ir_test.cpp
  cpp/limits_test.cpp
  cpp/prepare_weights_test.cpp
  cpp/quantized_graph_test.cpp
  cpp/raise_test.cpp
  cpp/random_graph_test.cpp
  cpp/schedule_test.cpp
  cpp/simplify_test.cpp
  cpp/sym_test.cpp
  cpp/unread_work_test.cpp)
target_link_libraries(lowbeam_tests PRIVATE test_support lowbeam_check GTest::gtest_main rapidcheck)

# These two stand apart so that they can be built alone: for Arm, and with ThreadSanitizer.
add_executable(lowbeam_kernel_tests cpp/attention_kernel_test.cpp cpp/elementwise_kernel_test.cpp
  cpp/gemm_kernel_test.cpp cpp/half_test.cpp cpp/matrix_unit_test.cpp cpp/quantized_kernel_test.cpp)
target_link_libraries(lowbeam_kernel_tests PRIVATE test_tensors lowbeam_kernels lowbeam_reference GTest::gtest_main)
add_executable(lowbeam_thread_tests cpp/callers_test.cpp cpp/generator_test.cpp cpp/runtime_test.cpp)
target_link_libraries(lowbeam_thread_tests PRIVATE test_support GTest::gtest_main)

# For clang-tidy. A test builds it against the installed library.
add_executable(example_server EXCLUDE_FROM_ALL ../examples/server/server.cpp)
target_link_libraries(example_server PRIVATE lowbeam::lowbeam)

include(GoogleTest)
foreach(tests lowbeam_tests lowbeam_kernel_tests lowbeam_thread_tests)
  gtest_discover_tests(${tests} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=2000")
endforeach()

if(LOWBEAM_CUDA)
  add_subdirectory(simulator)
  add_executable(lowbeam_cuda_tests cpp/cuda_engine_test.cpp cpp/cuda_layouts_test.cpp cpp/cuda_plan_test.cpp)
  target_link_libraries(lowbeam_cuda_tests PRIVATE test_support lowbeam_cuda GTest::gtest_main)
  add_dependencies(lowbeam_cuda_tests simulated_gpu deviceless)
  set(folder ${PROJECT_BINARY_DIR}/simulator)
  gtest_discover_tests(lowbeam_cuda_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES ENVIRONMENT "LOWBEAM_CUDA_PATH=${folder}" ENVIRONMENT_MODIFICATION "LOWBEAM_CACHE=set:${folder}/cache")
endif()
