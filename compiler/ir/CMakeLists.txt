function(tegula_tablegen source output)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
    DEPENDS ${source} dialect.td)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

tegula_tablegen(dialect.td dialect.h.inc -gen-dialect-decls)
tegula_tablegen(dialect.td dialect.cpp.inc -gen-dialect-defs)
tegula_tablegen(dialect.td types.h.inc -gen-typedef-decls)
tegula_tablegen(dialect.td types.cpp.inc -gen-typedef-defs)
foreach(ops ops buffer_ops kernel_ops)
  tegula_tablegen(${ops}.td ${ops}.h.inc -gen-op-decls)
  tegula_tablegen(${ops}.td ${ops}.cpp.inc -gen-op-defs)
endforeach()

tegula_compiler_library(ir SOURCES ${generated}
  attention.cpp
  buffer_ops.cpp
  constants.cpp
  diagnostics.cpp
  costs.cpp
  dialect.cpp
  formula.cpp
  index.cpp
  index_division.cpp
  index_maps.cpp
  kernel_ops.cpp
  kernels.cpp
  live_ranges.cpp
  ops.cpp
  placement.cpp
  reductions.cpp
  register_tile.cpp
  shapes.cpp
  size_bounds.cpp
  sums.cpp
  timeline.cpp
  verification.cpp
  verify_dispatched.cpp
  verify_graph.cpp
  verify_kernel.cpp
  verify_planned.cpp
)
