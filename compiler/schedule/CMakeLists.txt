tegula_compiler_library(schedule DEPENDS tegula_ir SOURCES
  cpu/attention.cpp
  cpu/product.cpp
  cpu/product_blocks.cpp
  machine.cpp
  cpu/loops.cpp
  gpu/blocks.cpp
  gpu/threads.cpp
  register_tile.cpp
  schedule.cpp
  split.cpp
)
