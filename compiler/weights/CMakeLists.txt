tegula_compiler_library(weights DEPENDS tegula_ir SOURCES
  block_formats.cpp
  decoder_body.cpp
  dequantization.cpp
  encoding.cpp
  grouped.cpp
  narrow_weights.cpp
  panels.cpp
  picks.cpp
)
