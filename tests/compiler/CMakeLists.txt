# Unit tests of the compiler's pure functions. Whole stages are tested with lit, in ../lit.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
if(sources)
  add_executable(compiler-tests ${sources})
  tegula_use_mlir(compiler-tests)
  target_link_libraries(compiler-tests PRIVATE tegula_driver GTest::gmock_main)
endif()
