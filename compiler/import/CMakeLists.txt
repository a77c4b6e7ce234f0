add_subdirectory(stablehlo/special)
add_subdirectory(stablehlo/lowering)

tegula_compiler_library(import DEPENDS tegula_ir tegula_stablehlo_lowering SOURCES
  entry_functions.cpp
  globals.cpp
  import.cpp
  inlining.cpp
  model_file.cpp
  read_model.cpp
  read_text.cpp
  stablehlo/reader/attribute_syntax.cpp
  stablehlo/reader/attribute_table.cpp
  stablehlo/reader/bytecode.cpp
  stablehlo/reader/dialects.cpp
  stablehlo/reader/jax_export.cpp
  stablehlo/reader/normalize.cpp
  stablehlo/reader/op_model.cpp
  stablehlo/reader/op_syntax.cpp
  stablehlo/reader/op_table.cpp
  stablehlo/reader/sharding_syntax.cpp
  stablehlo/reader/vhlo_bytecode.cpp
  stablehlo/reader/vhlo_ops.cpp
  stablehlo/tuples.cpp
  stablehlo/wrappers.cpp
  text_scanner.cpp
  weights.cpp
)
