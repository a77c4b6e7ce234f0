tegula_compiler_library(weights DEPENDS tegula_ir SOURCES
  dequantization.cpp
  encoding.cpp
  narrow_weights.cpp
  panels.cpp
)
