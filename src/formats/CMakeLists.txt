lowbeam_library(formats
  PUBLIC lowbeam_base
  PRIVATE libdeflate minizip simdjson::simdjson xxhash ZLIB::ZLIB)
