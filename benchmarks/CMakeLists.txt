find_package(Threads REQUIRED)

# Built for this very CPU, because it measures it.
add_executable(fma-peak fma_peak.cpp)
target_link_libraries(fma-peak PRIVATE Threads::Threads)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  target_compile_options(fma-peak PRIVATE -march=native -mprefer-vector-width=512)
endif()
