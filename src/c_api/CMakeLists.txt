include(CMakePackageConfigHelpers)

add_library(lowbeam_c SHARED errors.cpp generator.cpp lowbeam.cpp options.cpp tensors.cpp)
target_include_directories(lowbeam_c PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(lowbeam_c PRIVATE lowbeam_generate)
target_compile_definitions(lowbeam_c PRIVATE LOWBEAM_VERSION="${PROJECT_VERSION}")
target_link_options(lowbeam_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(lowbeam_c PROPERTIES
  OUTPUT_NAME lowbeam EXPORT_NAME lowbeam VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_library(lowbeam::lowbeam ALIAS lowbeam_c)

# Both packages find their files from where they lie, so an installation can be moved.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  OUTPUT_VARIABLE to_prefix)
configure_file(lowbeam.pc.in lowbeam.pc @ONLY)
write_basic_package_version_file(lowbeam-config-version.cmake COMPATIBILITY AnyNewerVersion)

set(component COMPONENT library)
if(SKBUILD) # a wheel has no use for it
  set_target_properties(lowbeam_c PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${LOWBEAM_TESTS}>>)
  list(APPEND component EXCLUDE_FROM_ALL)
endif()
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lowbeam)
install(TARGETS lowbeam_c EXPORT lowbeam LIBRARY ${component})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE ${component})
install(EXPORT lowbeam NAMESPACE lowbeam:: FILE lowbeam-config.cmake DESTINATION ${package} ${component})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lowbeam-config-version.cmake DESTINATION ${package} ${component})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lowbeam.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${component})
