tegula_compiler_library(verify
  SOURCES
    build.cpp
    child_process.cpp
    comparison.cpp
    examine.cpp
    guarded_launches.cpp
    inputs.cpp
    joined_run.cpp
    lockstep.cpp
    losses.cpp
    oddities.cpp
    reproducer.cpp
    sensitivity.cpp
    verify.cpp
    reference/complex_ops.cpp
    reference/contraction.cpp
    reference/float_ops.cpp
    reference/generic.cpp
    reference/host_calls.cpp
    reference/integer_ops.cpp
    reference/interpreter.cpp
    reference/matrix_product.cpp
    reference/number.cpp
    reference/parallel.cpp
    reference/scalar_code.cpp
    reference/scalar_ops.cpp
    reference/team.cpp
    reference/tensor.cpp
    reference/tensor_ops.cpp
  DEPENDS
    tegula_driver
)

# The loops whose speed matters more than the time to build them.
set_source_files_properties(reference/contraction.cpp reference/generic.cpp
  reference/matrix_product.cpp reference/number.cpp reference/scalar_code.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
