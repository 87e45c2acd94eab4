# The page is one file, so its parts are compiled in as strings.
foreach(part html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${part})
  file(READ page/page.${part} ${part})
endforeach()
file(CONFIGURE OUTPUT page_parts.inc @ONLY CONTENT [[
constexpr std::string_view kMarkup = R"part(@html@)part";
constexpr std::string_view kStyle = R"part(@css@)part";
constexpr std::string_view kScript = R"part(@js@)part";
]])

lowbeam_library(inspect
  PUBLIC lowbeam_engine)
target_include_directories(lowbeam_inspect SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
