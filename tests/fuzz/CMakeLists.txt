set(fuzzers graph_text guard npy pickle program safetensors size)

# The tests' build compiles them too, so that they stay in step with the parsers and clang-tidy sees them.
add_library(fuzz_harness OBJECT harness.cpp)
target_include_directories(fuzz_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz_harness PUBLIC lowbeam_formats lowbeam_sym)
add_library(fuzz_mutator OBJECT mutator.cpp)
foreach(name IN LISTS fuzzers)
  if(LOWBEAM_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
endforeach()
target_link_libraries(fuzz_graph_text PRIVATE fuzz_mutator lowbeam_ir)
foreach(name guard program size)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_mutator lowbeam_aten)
endforeach()

if(LOWBEAM_FUZZ)
  # Neither of these is what is being tested.
  target_compile_options(fuzz_harness PRIVATE -fno-sanitize=fuzzer-no-link)
  target_compile_options(fuzz_mutator PRIVATE -fno-sanitize=all)
  target_compile_options(lowbeam_aten PRIVATE -O0) # its rules are most of the build, and little of a run
endif()
