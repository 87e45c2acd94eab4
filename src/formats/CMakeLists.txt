lowbeam_library(formats
  SOURCES checkpoint.cpp checksum.cpp engine_file.cpp exported_program.cpp file_kind.cpp json.cpp npz.cpp pickle.cpp
          pt2.cpp safetensors.cpp tensor_file.cpp weight_reference.cpp zip_reader.cpp zip_writer.cpp
  PUBLIC lowbeam_base
  PRIVATE libdeflate minizip simdjson::simdjson xxhash ZLIB::ZLIB)
