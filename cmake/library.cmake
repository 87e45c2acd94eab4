# How lowbeam's own code is compiled.

# Time goes into the kernels, whose folder asks for -O3. The rest builds faster and smaller without it.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# A fused multiply-add rounds once where PyTorch rounds twice, so only the kernels that ask for one get it.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
if(LOWBEAM_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # False alarms from inside libstdc++: at `"text" + std::string`, and at moving a variant or an optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized -Wno-free-nonheap-object)
endif()
if(LOWBEAM_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(LOWBEAM_SANITIZE OR LOWBEAM_FUZZ)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fno-omit-frame-pointer -O1 -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()
if(LOWBEAM_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread -O1 -g1)
  add_link_options(-fsanitize=thread)
endif()

# lowbeam_library(NAME [EXCEPT files...] [PUBLIC libraries...] [PRIVATE libraries...]) makes the library lowbeam_NAME
# of every .cpp file under the current folder, except in the subfolders that have been added as libraries of their own.
function(lowbeam_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCEPT;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  get_directory_property(other_libraries SUBDIRECTORIES)
  foreach(folder ${other_libraries})
    cmake_path(GET folder FILENAME subfolder)
    list(FILTER sources EXCLUDE REGEX "^${subfolder}/")
  endforeach()
  add_library(lowbeam_${name} STATIC ${sources})
  target_include_directories(lowbeam_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(lowbeam_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
