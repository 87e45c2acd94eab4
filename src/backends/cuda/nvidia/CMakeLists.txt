# NVRTC is given the headers under ../codegen/device as strings.
file(GLOB headers CONFIGURE_DEPENDS ../codegen/device/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND names "\"${name}\", ")
  string(APPEND texts "R\"header(${text})header\", ")
endforeach()
file(CONFIGURE OUTPUT device_headers.inc @ONLY CONTENT
  "constexpr std::array kHeaderNames = {@names@};\nconstexpr std::array kHeaderTexts = {@texts@};\n")

lowbeam_library(nvidia
  PUBLIC lowbeam_base
  PRIVATE cuda_headers lowbeam_formats Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(lowbeam_nvidia SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# cuDNN's front end is slow to optimize, and a replayed call runs none of it.
set_source_files_properties(dnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
