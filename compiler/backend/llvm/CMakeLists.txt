tegula_compiler_library(backend_llvm SOURCES compile.cpp lowering.cpp DEPENDS tegula_schedule)
