tegula_compiler_library(schedule DEPENDS tegula_ir SOURCES
  register_tile.cpp
  schedule.cpp
)
