tegula_compiler_library(backend_cpu
  SOURCES
    architectures.cpp
    code_generator.cpp
    image.cpp
    linker.cpp
    lower_to_llvm.cpp
    targets.cpp
  DEPENDS tegula_ir tegula_runtime lldELF lldCommon
)
