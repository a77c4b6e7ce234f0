tegula_compiler_library(backend_cuda
  SOURCES image.cpp instructions.cpp
  DEPENDS tegula_schedule tegula_backend_llvm
)
