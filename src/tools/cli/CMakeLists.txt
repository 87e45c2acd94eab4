add_executable(lowbeam
  bench.cpp cache.cpp check.cpp compile.cpp inputs.cpp inspect.cpp language_models.cpp main.cpp progress.cpp run.cpp)
target_link_libraries(lowbeam PRIVATE lowbeam_aten lowbeam_check lowbeam_generate lowbeam_inspect CLI11::CLI11)
target_compile_definitions(lowbeam PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
set_target_properties(lowbeam PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(NOT SKBUILD)
  install(TARGETS lowbeam)
endif()
