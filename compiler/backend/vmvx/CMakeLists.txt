tegula_compiler_library(backend_vmvx
  SOURCES
    arithmetic.cpp
    assembler.cpp
    image.cpp
    kernel_encoder.cpp
  DEPENDS tegula_schedule tegula_format tegula_runtime
)
