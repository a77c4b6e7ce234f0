tegula_compiler_library(import_layers
  SOURCES attention.cpp normalization.cpp recurrent.cpp resize.cpp
  DEPENDS tegula_import_builder)
