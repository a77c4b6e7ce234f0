# Every build compiles the targets, so that they keep up with the code. Only the `fuzz` preset has
# the instrumentation that makes them worth linking.
add_custom_target(fuzzers)

# tegula_fuzzer(NAME library...) defines fuzz-NAME.
function(tegula_fuzzer name)
  if(TEGULA_BUILD_FUZZERS)
    add_executable(fuzz-${name} ${name}_fuzzer.cpp)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${name} OBJECT ${name}_fuzzer.cpp)
  endif()
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  add_dependencies(fuzzers fuzz-${name})
endfunction()

add_library(runtime_checks STATIC module_checks.cpp tensor_checks.cpp)
target_link_libraries(runtime_checks PUBLIC tegula_runtime)
foreach(name bytecode gguf module npy npz safetensors values)
  tegula_fuzzer(${name} runtime_checks)
endforeach()
target_link_options(fuzz-npz PRIVATE LINKER:--wrap=crc32_z)

if(TEGULA_BUILD_COMPILER AND TEGULA_BUILD_FUZZERS)
  # The assertions in LLVM's headers catch wrong casts and indices, which no sanitizer sees. Without
  # optimization these libraries build in minutes.
  target_compile_options(tegula_mlir INTERFACE -O0 -UNDEBUG)
endif()

if(TEGULA_BUILD_COMPILER)
  add_library(model_checks STATIC model_checks.cpp)
  tegula_use_mlir(model_checks)
  target_link_libraries(model_checks PUBLIC tegula_import)
  foreach(name stablehlo_bytecode stablehlo_text)
    tegula_fuzzer(${name} model_checks)
    target_precompile_headers(fuzz-${name} REUSE_FROM tegula_precompiled)
  endforeach()
endif()
