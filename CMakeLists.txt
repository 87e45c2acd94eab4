cmake_minimum_required(VERSION 3.24)
project(lowbeam VERSION 0.1.0 LANGUAGES C CXX)

option(LOWBEAM_PYTHON "Build the Python extension" OFF)
option(LOWBEAM_TESTS "Build the C++ tests" OFF)
option(LOWBEAM_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(LOWBEAM_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/library.cmake)

# Lowest layer first: a folder may use those before it.
foreach(folder base sym ir reference formats aten passes plan cpu emit onnx linalg api cli)
  add_subdirectory(src/${folder})
endforeach()

if(LOWBEAM_PYTHON)
  add_subdirectory(python)
endif()
if(LOWBEAM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
