add_subdirectory(tegula)
if(TEGULA_BUILD_COMPILER)
  add_subdirectory(tegula-compile)
endif()
