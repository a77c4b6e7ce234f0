tegula_compiler_library(kernel_math DEPENDS tegula_schedule SOURCES
  angle_reduction.cpp
  carry_bits.cpp
  complex_functions.cpp
  control_flow.cpp
  float_pair.cpp
  error_function.cpp
  expand_complex.cpp
  expand_math.cpp
  exponential.cpp
  exponents.cpp
  logarithm.cpp
  narrow_floats.cpp
  power.cpp
  remainder.cpp
  small_integers.cpp
  trigonometric.cpp
)
