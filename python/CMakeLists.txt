find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/diagnosis.cpp native/engine.cpp native/following.cpp native/graphs.cpp native/module.cpp
  native/sources.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE lowbeam_aten lowbeam_check lowbeam_cpu lowbeam_inspect lowbeam_reference)
target_compile_definitions(_native PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
install(TARGETS _native LIBRARY DESTINATION lowbeam)

add_executable(launcher launcher.cpp)
target_compile_definitions(launcher PRIVATE LOWBEAM_PYTHON="python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
if(SKBUILD_STATE STREQUAL editable)
  install(TARGETS lowbeam DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS lowbeam DESTINATION lowbeam/bin)
  install(PROGRAMS $<TARGET_FILE:launcher> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME lowbeam)
endif()
