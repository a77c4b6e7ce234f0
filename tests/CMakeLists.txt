find_package(GTest REQUIRED)

add_subdirectory(fuzz)
add_subdirectory(runtime)
if(TEGULA_BUILD_COMPILER)
  add_subdirectory(compiler)
  add_subdirectory(cuda_driver)
  add_subdirectory(verify)
endif()
