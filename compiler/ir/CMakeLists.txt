function(tegula_tablegen source output)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT dialect/${output}
    COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/dialect/${source} -o dialect/${output}
    DEPENDS dialect/${source} dialect/dialect.td)
  set(generated ${generated} dialect/${output} PARENT_SCOPE)
endfunction()

tegula_tablegen(dialect.td dialect.h.inc -gen-dialect-decls)
tegula_tablegen(dialect.td dialect.cpp.inc -gen-dialect-defs)
tegula_tablegen(dialect.td types.h.inc -gen-typedef-decls)
tegula_tablegen(dialect.td types.cpp.inc -gen-typedef-defs)
foreach(ops ops buffer_ops exchange_ops host_ops kernel_ops warpgroup_ops)
  tegula_tablegen(${ops}.td ${ops}.h.inc -gen-op-decls)
  tegula_tablegen(${ops}.td ${ops}.cpp.inc -gen-op-defs)
endforeach()

tegula_compiler_library(ir SOURCES ${generated}
  analysis/attention.cpp
  analysis/buffer_uses.cpp
  analysis/costs.cpp
  analysis/factor_types.cpp
  analysis/feeds_attention.cpp
  analysis/live_ranges.cpp
  analysis/placement.cpp
  analysis/reducer.cpp
  analysis/reductions.cpp
  analysis/selection.cpp
  analysis/size_bounds.cpp
  analysis/softmax.cpp
  analysis/stages.cpp
  analysis/sums.cpp
  analysis/timeline.cpp
  dialect/buffer_ops.cpp
  dialect/builders.cpp
  dialect/constants.cpp
  dialect/diagnostics.cpp
  dialect/dialect.cpp
  dialect/exchange_ops.cpp
  dialect/formula.cpp
  dialect/host_ops.cpp
  dialect/kernel_ops.cpp
  dialect/kernels.cpp
  dialect/ops.cpp
  dialect/shapes.cpp
  dialect/sharding.cpp
  dialect/warpgroup_ops.cpp
  index/index.cpp
  index/index_division.cpp
  index/index_maps.cpp
  index/views.cpp
  verify/verification.cpp
  verify/verify_kernel.cpp
  verify/verify_planned.cpp
)
