lowbeam_library(base
  SOURCES bytes.cpp conversion.cpp dtype.cpp elementwise.cpp limits.cpp nibbles.cpp output_file.cpp scalar.cpp
          scanner.cpp table.cpp tensor.cpp text.cpp
  PUBLIC fmt::fmt)
