lowbeam_library(base
  SOURCES bus_errors.cpp bytes.cpp conversion.cpp dtype.cpp elementwise.cpp input_files.cpp limits.cpp mapped_file.cpp
          nibbles.cpp output_file.cpp scalar.cpp scanner.cpp table.cpp tensor.cpp text.cpp
  PUBLIC fmt::fmt
  PRIVATE Threads::Threads)
