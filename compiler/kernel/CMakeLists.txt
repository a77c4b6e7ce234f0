add_subdirectory(math)

tegula_compiler_library(kernel
  SOURCES
    accesses.cpp
    attention_emitter.cpp
    block_operands.cpp
    block_product.cpp
    contraction_emitter.cpp
    contraction_schedule.cpp
    element_generator.cpp
    emitter.cpp
    kernel.cpp
    lines.cpp
    map_emitter.cpp
    microkernel.cpp
    region_evaluator.cpp
    row_emitter.cpp
    row_passes.cpp
    scan_emitter.cpp
    scatter_emitter.cpp
    sort_emitter.cpp
    sort_keys.cpp
    vector_builder.cpp
    vector_loops.cpp
    vector_memory.cpp
  DEPENDS tegula_ir tegula_kernel_math
)
