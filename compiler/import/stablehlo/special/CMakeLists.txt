tegula_compiler_library(stablehlo_special DEPENDS tegula_ir SOURCES
  complex_functions.cpp
  gamma.cpp
  real_functions.cpp
  special_functions.cpp
)
