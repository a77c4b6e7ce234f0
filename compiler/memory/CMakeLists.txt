tegula_compiler_library(memory SOURCES
  arena.cpp
  block_planner.cpp
  control_flow.cpp
  deliver.cpp
  double_loops.cpp
  extent.cpp
  liveness.cpp
  memory.cpp
  order.cpp
  overlap.cpp
  overwrite.cpp
  prepare.cpp
  DEPENDS tegula_ir
)
