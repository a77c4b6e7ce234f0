tegula_compiler_library(backend_cuda
  SOURCES image.cpp instruction_builder.cpp instructions.cpp tensor_maps.cpp
          warpgroup_instructions.cpp
  DEPENDS tegula_schedule tegula_format tegula_backend_llvm
)
