tegula_compiler_library(import_layers
  SOURCES
    attention.cpp
    deformed_convolution.cpp
    normalization.cpp
    recurrent.cpp
    regions.cpp
    resize.cpp
    suppression.cpp
  DEPENDS tegula_import_builder)
